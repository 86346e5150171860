// One stream of frames over one link after another: each frame is kept until the peer has acknowledged it.
//
// After on_closed() it is not finished, as other links are. resume() lays it over the next link, and sends
// again what the peer lacks. Bulk frames, and the frames that ask for them, are not kept.
#pragma once

#include "link/layer.hpp"
#include "session/frame_queue.hpp"
#include "wire/session_header.hpp"
#include "worker/event_loop.hpp"

namespace tether {

class ResumableLink final : public LinkLayer {
 public:
  // `is_checked`: the peer may find a frame damaged after its kernel has taken it.
  ResumableLink(EventLoop& loop, LinkSink& above, size_t log_limit, bool is_checked)
      : LinkLayer(above), loop_(loop), log_limit_(log_limit), is_checked_(is_checked) {}

  // Counts of logged frames. While there is no link, neither changes.
  uint64_t accepted() const { return accepted_; }
  uint64_t acknowledged() const { return acknowledged_; }
  size_t unacknowledged() const { return log_.size(); }
  // Whether the peer may lack a frame that our program takes for sent, or that ends an operation of the
  // peer's.
  bool holds_news() const;

  bool can_resume_from(uint64_t peer_accepted) const { return peer_accepted - acknowledged_ <= log_.size(); }
  void resume(std::unique_ptr<Link> below, uint64_t peer_accepted);

  Posted send(Bytes header, Iov payload) override;
  Posted lend(Bytes header, Bytes payload) override;
  void end_loans() override { log_.end_loans(); }
  Posted send_ref(uint64_t label, Bytes payload, Token token) override;
  void close(Bytes last_frame) override;

 private:
  SessionHeader stamp(uint8_t flags) const {
    return {.flags = flags, .accepted = static_cast<uint32_t>(accepted_)};
  }
  bool is_replaying() const { return on_link_ < log_.size(); }
  bool takes_frames() const { return !is_closing_ && !is_blocked_ && !is_replaying(); }
  bool is_full() const { return log_.cost() >= log_limit_; }
  Posted refuse();
  Posted send_unlogged(Bytes header, Iov payload);
  Posted send_draft(Bytes header, Iov payload, size_t ask_after);
  Posted transmit(Bytes headers, Iov payload = {});
  bool transmit_own(Bytes frame);
  void replay();
  void close_if_ready();
  void forget(size_t frames);
  void schedule_ack(bool is_demanded);
  void acknowledge();
  void offer_room();

  void on_frame(Bytes frame) override;
  void on_writable() override;
  void on_closed(Status status) override;

  EventLoop& loop_;
  size_t log_limit_;
  bool is_checked_;
  FrameQueue log_;             // each with its SessionHeader
  uint64_t acknowledged_ = 0;  // the frames that have left the log
  size_t on_link_ = 0;         // those of the log that this link has taken
  FrameQueue::Position next_to_replay_;
  size_t unasked_ = 0;  // the cost of the frames since the last that demanded an ack
  uint64_t accepted_ = 0;
  uint64_t announced_ = 0;   // `accepted_`, as the peer will hear it
  bool is_blocked_ = false;  // the link below owes us on_writable()
  bool owes_writable_ = false;
  bool is_closing_ = false;
  std::vector<std::byte> last_frame_;  // while it waits for the replay
  Task stop_awaiting_ack_{Callback<>::to<&ResumableLink::close_if_ready>(this)};
  Task acknowledge_{Callback<>::to<&ResumableLink::acknowledge>(this)};
};

}  // namespace tether
