// Seeds that showed a fault, and are too rare for a short run to meet. A change to the draws, or to the
// frames that the protocol sends, gives a seed another story: find a new one with the fix undone.
#pragma once

#include <array>
#include <cstdint>

namespace tether::sim {

inline constexpr auto kRegressions = std::to_array<uint64_t>({
    1370,    // a dial that has slept through its time crosses the peer's call
    1930,    // a directed receive is posted while a call is answered, and the call falls through
    8308,    // a link breaks, with nothing acknowledged, after the deadline of an earlier outage
    46110,   // an acceptor wakes after the deadline, and the call that waited is no good
    382868,  // the same, with a damaged hello
    877891,  // a call to a host and port goes unanswered, while another peer with that port calls
});

}  // namespace tether::sim
