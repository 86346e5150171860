// Seeds that showed a fault, and are too rare for a short run to meet. A change to the draws, or to the
// frames that the protocol sends, gives a seed another story: find a new one with the fix undone.
#pragma once

#include <array>
#include <cstdint>

namespace tether::sim {

inline constexpr auto kRegressions = std::to_array<uint64_t>({
    2372,    // requests pass the FINs of reads, so the target counts too many open
    24104,   // a lack of memory strands a fetch that takes over from its sender
    43802,   // a host and port stays with a peer that died in its handshake
    57421,   // each new link adds a withdrawal to the backlog
    84253,   // two different fetches count as one that is stuck
    124450,  // an access that waits for the limit on open ones is never sent
    158171,  // as 43802, where the peer's own call began the session
    175501,  // a damaged last frame is lost in silence
    334833,  // a first dial runs out of time while its peer puts it off
    391016,  // a call on shared memory hides where a death would show
});

}  // namespace tether::sim
