// A session as the protocol's parts use it: counted frames, and control frames that are never refused.
#pragma once

#include <vector>

#include "engine/resources.hpp"
#include "session/session.hpp"

namespace tether {

class Channel {
 public:
  // `flush` sends whatever the protocol has waiting.
  Channel(Session& session, Resources& resources, Callback<> flush)
      : session_(session), resources_(resources), flush_(flush) {}

  Session& session() const { return session_; }
  Resources& resources() const { return resources_; }
  void flush_soon() { session_.reactor().soon(flush_); }

  // The rest is for a session that has connected.
  void on_connected();
  Link& link() const { return *session_.link(); }
  Statistics& statistics() const { return *statistics_; }
  size_t eager_max() const { return eager_max_; }

  Posted send(Bytes header, Iov payload) {
    const Posted posted = link().send(header, payload);
    if (posted == Posted::kAccepted) ++statistics_->frames;
    return posted;
  }

  // If the link is full, a copy waits ahead of all requests.
  template <FixedLayout Frame>
  void send_control(const Frame& frame, Iov payload = {}) {
    if (!backlog_.empty() || send(bytes_of(frame), payload) != Posted::kAccepted)
      keep(bytes_of(frame), payload);
  }
  // True when none waits any longer.
  bool flush_control();

 private:
  void keep(Bytes header, Iov payload);

  Session& session_;
  Resources& resources_;
  Statistics* statistics_ = nullptr;
  size_t eager_max_ = 0;
  std::vector<std::vector<std::byte>> backlog_;
  Task flush_;
};

}  // namespace tether
