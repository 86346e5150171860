// Seeds that showed a fault, and are too rare for a short run to meet. A change to the draws, or to the
// frames that the protocol sends, gives a seed another story: find a new one with the fix undone.
#pragma once

#include <array>
#include <cstdint>

namespace tether::sim {

inline constexpr auto kRegressions = std::to_array<uint64_t>({
    7238,   // requests pass the FINs of reads, so the target counts too many open
    24358,  // a goodbye passes the reply to a read, whose body was to be pushed
});

}  // namespace tether::sim
