// The statistics of one session, and their sum over all that an endpoint has had.
#pragma once

#include <boost/core/noncopyable.hpp>

#include "base/list.hpp"
#include "session/statistics.hpp"

namespace tether {

class Ledger;

class Tally : boost::noncopyable {
 public:
  explicit Tally(Ledger& ledger);
  ~Tally();

  // Since the session came to its latest kind of link.
  Statistics& recent() { return recent_; }
  void use(LinkKind kind);
  // It has only the counts that tether-stat shows.
  Statistics total() const;

 private:
  friend class Ledger;

  Statistics recent_;
  Ledger& ledger_;
  LinkKind kind_{};
  std::array<uint64_t, 4> earlier_{};  // of those counts
  ListHook hook_;
};

class Ledger {
 public:
  PerLinkKind<Statistics> sum() const;

 private:
  friend class Tally;

  PerLinkKind<Statistics> settled_;  // what no tally has any more
  List<Tally, &Tally::hook_> tallies_;
};

}  // namespace tether
