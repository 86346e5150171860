// Keeps the timings of GET and of copy for one peer, and says which of the two is next.
#include "proto/rendezvous/bulk_choice.hpp"

#include <bit>
#include <utility>

namespace tether {

// Below 16 KiB, each power of two, and from 16 MiB up.
BulkChoice::SizeClass& BulkChoice::class_of(uint64_t length) {
  return classes_[std::min<size_t>(std::bit_width(length >> 14), classes_.size() - 1)];
}

BulkChoice::Pick BulkChoice::pick(uint64_t length, bool alone) {
  if (forced_reads_ > 0) {
    --forced_reads_;
    return {BulkWay::kGet, false};
  }
  SizeClass& sizes = class_of(length);
  if (sizes.trials == 2 * kTrialsOfEach && ++sizes.transfers >= sizes.period) {
    sizes = {sizes.winner, 0, 0, std::min(4 * sizes.period, kLongestPeriod), {}};
  }
  if (sizes.trials == 2 * kTrialsOfEach || !alone) return {sizes.winner, false};
  return {sizes.trials < kTrialsOfEach ? BulkWay::kCopy : BulkWay::kGet, true};
}

void BulkChoice::record_trial(uint64_t length, BulkWay way, Duration taken) {
  SizeClass& sizes = class_of(length);
  const float cost = static_cast<float>(taken.count()) / static_cast<float>(length);
  float& best = sizes.best[static_cast<size_t>(way)];
  if (best == 0 || cost < best) best = cost;
  const auto [read, copy] = sizes.best;
  // Two reads that lose by far are enough.
  if (++sizes.trials >= kTrialsOfEach + 2 && 2 * read > 3 * copy) sizes.trials = 2 * kTrialsOfEach;
  if (sizes.trials < 2 * kTrialsOfEach) return;
  sizes.winner = copy < read ? BulkWay::kCopy : BulkWay::kGet;
}

// Once may be a hiccup, and costs little. A sender that stays away is soon hardly asked any more.
// A wait far past our patience means that we were away ourselves, computing or without a CPU, and a copy
// needs both sides at once.
void BulkChoice::record_late_cts(Duration waited) {
  if (waited >= 4 * kPatience) penalty_ = std::max(penalty_, kCrowdedPenalty);
  if (forced_reads_ == 0) forced_reads_ = std::exchange(penalty_, std::min(8 * penalty_, kLongestPeriod));
}

}  // namespace tether
