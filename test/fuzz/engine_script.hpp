// The input of the engine target: three bytes of settings, and then steps, each followed by its operands.
#pragma once

#include "test/fuzz/target.hpp"

namespace tether {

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
  kSteps = 40
};

Seeds engine_seeds();

}  // namespace tether
