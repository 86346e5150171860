// The scripts that the engine target starts from.
#include "test/fuzz/engine_script.hpp"

#include "base/iov.hpp"

namespace tether {

// Each exchange, after each way to come by a link.
Seeds engine_seeds() {
  using Script = std::vector<uint8_t>;
  // clang-format off
  const std::vector<Script> openings{
      {0, 0, 0, kCall, 0, 0, kPeerAnswer, 0},
      {0, 8, 0, kCall, 1, 0, kPeerAnswer, 0},
      {0, 4 | 32, 0, kCall, 0, 0, kGreet, 0, 0, kPeerAnswer, 0},
      {63, 0, 0, kSend, 0, 8, 0, kPickUp, 0, kGreet, 1, 0},
      {0, 0, 6, kPickUp, 0, kGreet, 1, 0},
      {0, 0, 7, 0}};
  const std::vector<Script> exchanges{
      {kPeerEager, 0, 50, kReceive, 0, 60, kReceive, 2, 199, 10, kPeerEager, 4, 20, kPeerEager, 1, 9, kProbe, 1, 0},
      {kReceive, 0, 210, kPeerStart, 0, 220, 16, 3, kPoll, kPeerServe, 0, kLinkEvent, 0, 0, kPeerServe, 0},
      {kSend, 24, 220, 0, kLinkEvent, 2, kPeerPull, 0, 0, 0, 0, kPoll, kLinkEvent, 3, kPeerFin, 0, 0, 0},
      {kRead, 0, 40, 0, kPeerAnswer, 1, 0, kRead, 0, 220, 0, kPeerAnswer, 2, 0, 0, kPeerServe, 0},
      {kPeerWriteStart, 0, 0, 220, 1, 0, 0, kPeerRead, 0, 0, 255, 1, kToggleRegion, 1, kPeerAtomic, 8, 7, 2, 0, 2, 0},
      {kRepeat, 30, kReceive, 1, 8, 1, 0, kPeerEager, 17, 8, kRepeat, 30, kPeerEager, 25, 8, kReceive, 1, 8, 0, 0},
      {kRepeat, 9, kSend, 32, 100, 8, kPeerCredit, 1, 9, 0, kPoll, kClose, kPeerFin, 0, 0, 0},
      {kSend, 16, 8, 0, kHangUp, 0, kPoll, kPickUp, 0, kGreet, 1, 0, kPeerAnswer, 0, kClose, kLinkEvent, 4, 0}};
  // clang-format on
  Seeds seeds;
  for (const Script& opening : openings) {
    for (const Script& exchange : exchanges)
      seeds.push_back(flatten({std::as_bytes(std::span(opening)), std::as_bytes(std::span(exchange))}, {}));
  }
  return seeds;
}

}  // namespace tether
