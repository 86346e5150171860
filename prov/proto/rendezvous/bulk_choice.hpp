// Chooses between copy and GET for one sender, on a lane whose reads cost the receiver a copy too.
//
// A copy comes first, since both sides then work at once. If its pieces are late, the receiver reads the
// rest. It then reads that sender's next bytes without asking: more after each late copy, fewer after each
// prompt one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.hpp"

namespace tether {

class BulkChoice {
 public:
  // For the next piece of a copy that has `length` bytes to go. A sender that polls answers far sooner, and
  // the wait is a small part of what reading them takes.
  static Duration patience(uint64_t length) { return std::chrono::microseconds(50) + Duration(length / 32); }

  bool takes_copy(uint64_t length) {
    if (length > unasked_) return true;
    unasked_ -= length;
    return false;
  }

  // A wait of many times the patience means that we were away ourselves, computing or without a CPU.
  void on_late(Duration waited, Duration patience) {
    if (waited >= 4 * patience) penalty_ = std::max(penalty_, kCrowdedPenalty);
    unasked_ = std::exchange(penalty_, std::min(8 * penalty_, kGreatestPenalty));
  }
  void on_copied() { penalty_ = std::max(penalty_ / 2, kLeastPenalty); }

 private:
  static constexpr uint64_t kLeastPenalty = 128 << 10;
  static constexpr uint64_t kCrowdedPenalty = 8 << 20;
  static constexpr uint64_t kGreatestPenalty = 256 << 20;

  uint64_t unasked_ = 0;              // the bytes that are still to be read at once
  uint64_t penalty_ = kLeastPenalty;  // what that becomes after the next late copy
};

}  // namespace tether
