// What each of the two processes does in one run: connect, warm up, time a batch and check it.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "util/bench/channel.hpp"
#include "util/bench/options.hpp"
#include "util/bench/workload.hpp"

namespace tether::bench {

// One row of the results.
struct Case {
  Test test;
  std::string provider;
  std::string plugin;
  std::size_t size;
  std::size_t posted;
};

struct Sample {
  Seconds per_message;  // In the reset test, the median delay.
  Delays delays;
  std::array<char, 64> provider;  // The exact name, as libfabric gave it.
};

// Plays `role` for about `time`, opposite the process at the other end of `partner`.
Sample run_side(const Case& subject, Role role, Seconds time, const Channel& partner);

}  // namespace tether::bench
