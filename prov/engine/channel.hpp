// A session as the protocol's parts use it: counted frames, and control frames that are never refused.
#pragma once

#include <vector>

#include "engine/request.hpp"
#include "session/session.hpp"

namespace tether {

class Channel {
 public:
  Channel(Session& session, Resources& resources) : session_(session), resources_(resources) {}

  Session& session() const { return session_; }
  Resources& resources() const { return resources_; }

  // The rest is for a session that has connected.
  void on_connected() {
    statistics_ = &resources_.statistics[link().limits().kind];
    ++statistics_->peers;
  }
  Link& link() const { return *session_.link(); }
  Statistics& statistics() const { return *statistics_; }

  Posted send(Bytes header, Iov payload) {
    const Posted posted = link().send(header, payload);
    if (posted == Posted::kAccepted) ++statistics_->frames;
    return posted;
  }

  // It waits, ahead of all messages, if the link is full. Each answers something that the peer sent or
  // holds a descriptor, which bounds their number.
  template <FixedLayout Frame>
  void send_control(const Frame& frame) {
    static_assert(sizeof frame <= kLargestControl);
    if (backlog_.empty() && send(bytes_of(frame), {}) == Posted::kAccepted) return;
    backlog_.emplace_back(bytes_of(frame).begin(), bytes_of(frame).end());
  }

  // True when none waits any longer.
  bool flush_control() {
    auto frame = backlog_.begin();
    while (frame != backlog_.end() && send({frame->data(), frame->size()}, {}) == Posted::kAccepted) ++frame;
    backlog_.erase(backlog_.begin(), frame);
    return backlog_.empty();
  }

 private:
  static constexpr size_t kLargestControl = 48;

  Session& session_;
  Resources& resources_;
  Statistics* statistics_ = nullptr;
  std::vector<boost::container::static_vector<std::byte, kLargestControl>> backlog_;
};

}  // namespace tether
