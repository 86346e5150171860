// Prints the results.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "util/bench/case.hpp"
#include "util/bench/cpus.hpp"
#include "util/bench/options.hpp"

namespace tether::bench {

std::string format_size(std::size_t bytes);

void print_heading(const Options& options, CpuPair cpus);

// Prints rows whose runs were interleaved. Ratios are to the first of them.
void print_rows(const Options& options, std::span<const Row> rows);

}  // namespace tether::bench
