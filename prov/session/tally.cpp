// The statistics of one session, and their sum over all that an endpoint has had.
#include "session/tally.hpp"

namespace tether {

constexpr std::array kShownCounts{&Statistics::frames, &Statistics::bytes, &Statistics::reconnects,
                                  &Statistics::mismatches};

Tally::Tally(Ledger& ledger) : ledger_(ledger) { ledger.tallies_.push_back(*this); }

Tally::~Tally() { ledger_.settled_[kind_] += recent_; }

void Tally::use(LinkKind kind) {
  ledger_.settled_[std::exchange(kind_, kind)] += recent_;
  for (size_t i = 0; i < kShownCounts.size(); ++i) earlier_[i] += recent_.*kShownCounts[i];
  recent_ = {};
}

Statistics Tally::total() const {
  Statistics total;
  for (size_t i = 0; i < kShownCounts.size(); ++i)
    total.*kShownCounts[i] = earlier_[i] + recent_.*kShownCounts[i];
  return total;
}

PerLinkKind<Statistics> Ledger::sum() const {
  PerLinkKind<Statistics> sum = settled_;
  for (const Tally& tally : tallies_) sum[tally.kind_] += tally.recent_;
  return sum;
}

}  // namespace tether
