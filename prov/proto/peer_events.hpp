// What has become of an endpoint's peers, for an application that has asked to hear.
#pragma once

#include <boost/container/deque.hpp>
#include <vector>

#include "base/link_kind.hpp"
#include "base/status.hpp"
#include "wire/address.hpp"

namespace tether {

struct PeerEvent {
  enum class Type { kLinkLost, kResumed, kDead, kClosed };

  Type type;
  std::optional<LinkKind> link;
  Status cause;
  std::vector<Address> names;  // the peer's own first, then the others that it was inserted under
  uint32_t missed = 0;         // just before this one
};

class PeerEvents {
 public:
  static constexpr size_t kMostWaiting = 1024;

  void enable() { is_enabled_ = true; }
  bool is_enabled() const { return is_enabled_; }

  void push(PeerEvent event) {
    events_.push_back(std::move(event));
    events_.back().missed = std::exchange(missed_, 0);
    if (events_.size() <= kMostWaiting) return;
    events_[1].missed += events_[0].missed + 1;
    events_.pop_front();
  }
  // For one that there was no memory for.
  void miss_one() { ++missed_; }

  std::optional<PeerEvent> take() {
    if (events_.empty()) return std::nullopt;
    PeerEvent event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  bool is_enabled_ = false;
  uint32_t missed_ = 0;
  boost::container::deque<PeerEvent> events_;
};

}  // namespace tether
