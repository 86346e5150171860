// One run: its nodes take turns by the simulated clock, until nothing is left to do.
#pragma once

#include <cstdint>

namespace tether::sim {

// Ends the process if a check fails. Gives a digest of the run, which the seed alone decides.
uint64_t run(uint64_t seed);

}  // namespace tether::sim
