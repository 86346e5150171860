// Prints the results.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "util/bench/cpus.hpp"
#include "util/bench/options.hpp"
#include "util/bench/side.hpp"

namespace tether::bench {

struct Row {
  Case subject;
  std::vector<Sample> samples;  // One for each run, in order.
};

std::string format_size(std::size_t bytes);

void print_heading(const Options& options, CpuPair cpus);

// Prints rows whose runs were interleaved. Ratios are to the first of them.
void print_rows(std::span<const Row> rows);

}  // namespace tether::bench
