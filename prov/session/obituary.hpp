// Concludes from refused dials that a peer which we once reached is dead.
#pragma once

#include <algorithm>
#include <set>

#include "base/clock.hpp"
#include "base/ip.hpp"

namespace tether {

// Another of the peer's IPs may belong to a bridge on this very host, so a refusal there proves nothing.
// What counts is a refusal at its home, where it last was; or, if that is not known, at every one.
class Obituary {
 public:
  // The refusals must last for `grace`, in which a peer that we cannot dial may dial us.
  Obituary(const std::optional<Ip>& home, size_t candidates, Duration grace)
      : home_(home), needed_(home ? 1 : candidates), grace_(grace) {}

  // Notes how an attempt at `ip` has failed. True once the peer is dead.
  bool note(const Ip& ip, bool was_refused) {
    if (home_ && ip != *home_) return false;
    if (was_refused) {
      refusing_.insert(ip);
    } else {
      refusing_.erase(ip);
    }
    since_ = refusing_.size() < needed_ ? kNever : std::min(since_, now());
    return since_ != kNever && now() - since_ >= grace_;
  }

 private:
  std::optional<Ip> home_;
  size_t needed_;
  Duration grace_;
  std::set<Ip> refusing_;
  Time since_ = kNever;
};

}  // namespace tether
