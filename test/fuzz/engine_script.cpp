// The scripts that the engine target starts from.
#include "test/fuzz/engine_script.hpp"

#include "base/iov.hpp"

namespace tether {
namespace {

using Script = std::vector<uint8_t>;

void add_each_pair(Seeds& seeds, const std::vector<Script>& openings, const std::vector<Script>& exchanges) {
  for (const Script& opening : openings) {
    for (const Script& exchange : exchanges)
      seeds.push_back(flatten({std::as_bytes(std::span(opening)), std::as_bytes(std::span(exchange))}, {}));
  }
}

// Each opening leaves a rail open, and the session's own stream chosen.
void add_rail_seeds(Seeds& seeds) {
  // clang-format off
  const std::vector<Script> openings{
      // The peer calls: on TCP, with lanes, and with room for two links.
      {0, 0, kWithRails, 0, kCall, 0, 0, kPeerAnswer, 0, kOtherStream, 1, kCall, 0x11, 0, 0, kOtherStream, 0},
      {0, 1, kWithRails, 1, kCall, 1, 0, kPeerAnswer, 0, kOtherStream, 1, kCall, 0x11, 1, 0, kOtherStream, 0},
      {0, 0, kWithRails, 48, kCall, 0, 0, kPeerAnswer, 0, kOtherStream, 1, kCall, 0x11, 0, 0, kOtherStream, 0},
      // The subject calls, for a long send: on TCP, and with lanes.
      {32, 0, kWithRails, 0, kSend, 0, 255, 0, kPoll, kPickUp, 0, kGreet, 1, 0, kPoll,
       kOtherStream, 1, kPickUp, 0, 0, kGreet, 1, 0, kOtherStream, 0},
      {32, 0, kWithRails, 1, kSend, 0, 255, 0, kPoll, kPickUp, 1, kGreet, 1, 0, kPoll,
       kOtherStream, 1, kPickUp, 0, 1, kGreet, 1, 0, kOtherStream, 0}};
  const std::vector<Script> exchanges{
      // Both streams bring pieces.
      {kReceive, 0, 215, kPeerStart, 0, 215, 0, 0, kPeerServe, 0, kOtherStream, 1, kRepeat, 4, kPeerServe, 0,
       kOtherStream, 0, kRepeat, 4, kPeerServe, 16},
      // The rail is silent, is recalled, and then brings its piece.
      {kReceive, 0, 215, kPeerStart, 0, 215, 0, 0, kRepeat, 9, kPeerServe, 0, kLinkEvent, 0, 0, kWait, 1,
       kPeerServe, 0, kOtherStream, 1, kPeerServe, 0, kPeerTransient, 3},
      // It answers with keys, and closes during the second read.
      {kReceive, 0, 230, kPeerStart, 0, 230, 0, 0, kOtherStream, 1, kPeerTransient, 1, 0, 0, kLinkEvent, 0, 0,
       kPeerTransient, 1, 0, 0, kHangUp, 0, kPoll},
      // It asks for a key and for pieces, and recalls them.
      {kSend, 0, 255, 0, kPoll, kOtherStream, 1, kPeerTransient, 0, 12, 0, 0, 0, 0, kLinkEvent, 2,
       kPeerTransient, 0, 4, 0, 0, 0, 0, kPoll, kPeerTransient, 2, kLinkEvent, 3, kOtherStream, 0, kPeerFin, 0, 0, 0},
      // The rail is so much faster that the stream moves.
      {kRepeat, 4, kReceive, 0, 255, kRepeat, 4, kPeerStart, 0, 255, 0, 0, kWait, 0, kPeerServe, 0, kOtherStream, 1,
       kRepeat, 39, kPeerServe, 0, kRepeat, 39, kPeerServe, 0, kOtherStream, 0, kLinkEvent, 4, 0, kPoll},
      // The peer rests, and a send wakes the session.
      {kPeerTransient, 4, 1, 0, kPoll, kSend, 0, 8, 0, kPoll, kPickUp, 0, kGreet, 1, 0, kPeerAnswer, 0},
      // It rests while a send awaits it, and is called after the pause.
      {kSend, 0, 255, 0, kPeerAnswer, 0, kPeerTransient, 4, 0, 1, kPoll, kWait, 4, kPickUp, 0, kGreet, 1, 0},
      // A second peer needs a link, and a third rail is refused.
      {kWait, 3, kSend, 0, 8, 1, kWait, 1, kOtherPeer, kPickUp, 0, kGreet, 1, 0, kOtherPeer,
       kOtherStream, 2, kCall, 0x12, 0, 0}};
  // With room for one link, two peers take turns.
  const Script one_link{0, 0, kWithRails, 16, kCall, 0, 0, kPeerAnswer, 0, kSend, 0, 8, 1, kWait, 3, kWait, 1,
      kLinkEvent, 4, 0, kPoll, kPoll, kOtherPeer, kPickUp, 0, kGreet, 1, 0, kOtherPeer, kCall, 0, 0, kWait, 3};
  // clang-format on
  add_each_pair(seeds, openings, exchanges);
  add_each_pair(seeds, {one_link}, {{}, {kClose}});
}

}  // namespace

// Each exchange, after each way to come by a link.
Seeds engine_seeds() {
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
  add_each_pair(seeds, openings, exchanges);
  add_rail_seeds(seeds);
  return seeds;
}

}  // namespace tether
