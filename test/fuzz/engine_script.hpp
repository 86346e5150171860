// The input of the engine target: three bytes of settings, and then steps, each followed by its operands.
//
// A third byte from kWithRails to kWithRails + 7 brings a fourth, with the settings of rails and rests.
#pragma once

#include "test/fuzz/target.hpp"

namespace tether {

inline constexpr uint8_t kWithRails = 0xa8;

// Stored inputs depend on these numbers, so a new step takes one of the spare ones, which poll.
enum Step : uint8_t {
  // The application's.
  kReceive,
  kProbe,
  kSend,
  kWrite,
  kRead,
  kAtomic,
  kCancel,
  kReaddress,
  kToggleRegion,
  kClose,
  // The frames of the peer whose turn it is.
  kPeerEager,
  kPeerStart,
  kPeerWrite,
  kPeerWriteStart,
  kPeerRead,
  kPeerAtomic,
  kPeerAnswer,
  kPeerCredit,
  kPeerPull,
  kPeerFin,
  kPeerWithdraw,
  kPeerServe,
  kPeerBytes,
  kSpoil,
  // Its connections.
  kCall,
  kPickUp,
  kGreet,
  kHangUp,
  kRestart,
  kLinkEvent,
  kOtherPeer,
  // The rest of the world.
  kDialOutcome,
  kCrowd,
  kWait,
  kPoll,
  kRepeat,
  // These poll too, unless the input has the fourth byte.
  kOtherStream,  // the peer's frames, calls and link events are those of its stream, or of one of two rails
  kPeerTransient,
  kSteps = 40
};

Seeds engine_seeds();

}  // namespace tether
