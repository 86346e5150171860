// A session as the protocol's parts use it: counted frames, and control frames that are never refused.
#pragma once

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
  void flush_soon() { session_.loop().soon(flush_); }
  bool has_link() const { return session_.link() != nullptr; }
  // Of the latest link. Before the first, the most that any link allows.
  size_t eager_max() const { return resources_.params.eager_max.value_or(link_eager_max_); }
  std::optional<LinkKind> kind() const { return kind_; }

  // Work that has run out of memory is half done, so the session cannot go on; the others can.
  template <class Work>
  void contain(Work work) {
    try {
      work();
    } catch (const std::bad_alloc&) {
      session_.run_out_of_memory();
    }
  }

  // For each new link.
  void on_link();
  // Drops the control frames that were meant for the lost link alone.
  void on_interrupted();
  // Drops those that a closing endpoint no longer needs.
  void on_closing();
  void on_ended();

  // The rest is for a session that has had a link.
  Statistics& statistics() const { return *statistics_; }
  Link& link() const { return *session_.link(); }

  Posted send(Bytes header, Iov payload) { return counted(link().send(header, payload)); }
  Posted lend(Bytes header, Bytes payload) { return counted(link().lend(header, payload)); }

  // If the link is full or lost, a copy waits, in order with the other control frames.
  template <FixedLayout Frame>
  void send_control(const Frame& frame, Control why = Control::kAnswer, Iov payload = {}) {
    if (has_backlog() || !has_link() || send(bytes_of(frame), payload) != Posted::kAccepted)
      keep(bytes_of(frame), payload, why);
  }
  bool has_backlog() const { return !backlog_.empty(); }
  size_t backlog() const { return backlog_.size(); }
  // More answers wait than the requests of an honest peer can have caused.
  bool is_swamped() const { return cost_of_answers_ > resources_.params.largest_cost_of_answers; }
  // Our reads that have ended, and that the peer still takes for open.
  size_t unsent_ends_of_reads() const { return ends_of_reads_; }
  // True when none waits any longer.
  bool flush_control();

 private:
  Posted counted(Posted posted) {
    if (is_taken(posted)) ++statistics_->frames;
    return posted;
  }
  void keep(Bytes header, Iov payload, Control why);
  FrameQueue::Position drop(FrameQueue::Position frame);
  void drop_all(bool (*is_dropped)(FrameType));

  Session& session_;
  Resources& resources_;
  Statistics* statistics_ = nullptr;
  std::optional<LinkKind> kind_;
  PerLinkKind<bool> has_used_;
  size_t link_eager_max_ = kLargestEager;
  FrameQueue backlog_;
  size_t cost_of_answers_ = 0;
  size_t ends_of_reads_ = 0;
  Task flush_;
};

}  // namespace tether
