// What each process does in one run: connect, warm up, time a batch and check it.
#pragma once

#include <cstdint>

#include "util/bench/case.hpp"
#include "util/bench/team.hpp"

namespace tether::bench {

// How long the timed batch is.
struct Length {
  Seconds time{0.2};
  std::uint64_t rounds = 0;  // Unless 0, it takes the place of the time.
};

Sample run_side(const Case& subject, const Team& team, Length length);

}  // namespace tether::bench
