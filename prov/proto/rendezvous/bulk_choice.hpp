// Keeps the timings of GET and of copy for one peer, and says which of the two is next.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/clock.hpp"

namespace tether {

enum class BulkWay { kGet, kCopy };

// For one peer. Each class of sizes has periods that open with a few trials of each way, and then use the
// winner. Periods grow, so that the loser soon costs next to nothing.
class BulkChoice {
 public:
  struct Pick {
    BulkWay way;
    bool is_trial;
  };

  // Only a transfer that has the link to itself can be timed.
  Pick pick(uint64_t length, bool alone);
  void record_trial(uint64_t length, BulkWay way, Duration taken);
  // A sender that is polling answers a CTS far sooner.
  static constexpr Duration kPatience = std::chrono::microseconds(50);
  // A CTS was served late or never, since the sender was not polling; or it was served.
  void record_late_cts(Duration waited);
  void record_served_cts() { penalty_ = std::max(penalty_ / 2, kLeastPenalty); }

 private:
  static constexpr uint32_t kTrialsOfEach = 4;
  static constexpr uint32_t kFirstPeriod = 64;
  static constexpr uint32_t kLongestPeriod = 4096;
  static constexpr uint32_t kLeastPenalty = 2;
  static constexpr uint32_t kCrowdedPenalty = 128;

  struct SizeClass {
    BulkWay winner = BulkWay::kCopy;  // a stream is never timed, and copies spare it the system calls
    uint32_t trials = 0;
    uint32_t transfers = 0;
    uint32_t period = kFirstPeriod;
    std::array<float, 2> best{};  // nanoseconds a byte, by way; the best, since noise only adds
  };

  SizeClass& class_of(uint64_t length);

  std::array<SizeClass, 12> classes_;
  uint32_t forced_reads_ = 0;
  uint32_t penalty_ = kLeastPenalty;  // the transfers that are read after the next late CTS
};

}  // namespace tether
