// One stream of frames over one link after another: each lasting frame is kept until the peer acknowledges
// it.
//
// After on_closed() it is not finished, as other streams are. resume() lays it over the next link, and sends
// again what the peer lacks.
#pragma once

#include "session/frame_queue.hpp"
#include "session/stream_layer.hpp"
#include "wire/session_header.hpp"
#include "worker/event_loop.hpp"

namespace tether {

class ReplayLog final : public StreamLayer {
 public:
  ReplayLog(EventLoop& loop, BufferPool& buffers, StreamSink& above, size_t log_limit)
      : StreamLayer(above), loop_(loop), log_limit_(log_limit), log_(buffers) {}

  // Counts of logged frames. While there is no link, neither changes.
  uint64_t accepted() const { return accepted_; }
  uint64_t acknowledged() const { return acknowledged_; }
  size_t unacknowledged() const { return log_.size(); }
  // Whether the peer may lack a frame that our program takes for sent, or that ends an operation of the
  // peer's.
  bool holds_news() const;

  // When a frame last came on this link, to within the delay of an ack.
  std::optional<Time> heard_at() const { return heard_at_; }

  bool can_resume_from(uint64_t peer_accepted) const { return peer_accepted - acknowledged_ <= log_.size(); }
  void resume(std::unique_ptr<Stream> below, uint64_t peer_accepted);

  std::byte* reserve(FrameKind kind, size_t head, size_t payload) override;
  // It borrows a payload in place of copying it, since an acknowledgement may make the copy needless.
  Posted commit(Iov payload, Loan loan) override;
  void recall(Loan loan) override;

 private:
  enum class State {
    kOpen,
    kHoldsLastFrame,  // until the replay is over
    kClosing
  };

  bool is_replaying() const { return on_link_ < log_.size(); }
  bool takes_frames() const { return state_ == State::kOpen && !is_blocked_ && !is_replaying(); }
  std::byte* reserve_below(FrameKind kind, size_t head, size_t payload);
  void stamp(std::byte* room, uint8_t flags);
  Posted commit_logged(Iov payload, Loan loan);
  bool send_own(FrameKind kind, uint8_t flags, Bytes head, Bytes payload);
  void replay();
  void close_if_ready();
  void forget(size_t frames);
  void schedule_ack(bool is_demanded);
  void acknowledge();
  void offer_room();

  void on_frame(Bytes frame) override;
  void on_writable() override;
  void on_closed(const StreamEnd& end) override;

  EventLoop& loop_;
  size_t log_limit_;
  State state_ = State::kOpen;
  FrameKind kind_{};           // of the frame that is reserved
  MutableBytes head_;          // the same, with its SessionHeader
  FrameQueue log_;             // each with its SessionHeader
  uint64_t acknowledged_ = 0;  // the frames that have left the log
  size_t on_link_ = 0;         // those of the log that this link has taken
  FrameQueue::Position next_to_replay_;
  size_t unasked_ = 0;  // the cost of the frames since the last that demanded an ack
  uint64_t accepted_ = 0;
  std::optional<Time> heard_at_;
  uint64_t announced_ = 0;      // `accepted_`, as the peer will hear it
  bool is_blocked_ = false;     // the stream below owes us on_writable()
  bool owes_writable_ = false;  // and we owe it to our sink
  boost::container::static_vector<std::byte, kLargestLastFrame> last_frame_;
  Task stop_awaiting_ack_{Callback<>::to<&ReplayLog::close_if_ready>(this)};
  Task acknowledge_{Callback<>::to<&ReplayLog::acknowledge>(this)};
};

}  // namespace tether
