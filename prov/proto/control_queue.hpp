// The control frames to one peer, such as CTS, FIN and replies. They are never refused: while the stream is
// full or lost, copies of them wait, in order.
#pragma once

#include "proto/scheduler.hpp"
#include "session/frame_queue.hpp"

namespace tether {

// Why a control frame is sent.
enum class Control : uint8_t {
  kAnswer,  // the peer has asked for it, so the peer must not be able to make us keep too many
  kOwn      // for an operation of our program
};

class ControlQueue final : public Scheduler::Job {
 public:
  ControlQueue(Session& session, Scheduler& scheduler) : session_(session), scheduler_(scheduler) {}

  template <FixedLayout Frame>
  void send(const Frame& frame, Control why = Control::kAnswer, Iov payload = {}) {
    const bool may_leave = empty() && scheduler_.stream() != nullptr;
    if (may_leave && !payload.empty() && scheduler_.stream()->limits().is_checked) {
      // It may be a region that keeps changing, so the check must be of a copy.
      keep(bytes_of(frame), payload, why);
      send_waiting();
    } else if (!may_leave || !post(bytes_of(frame), payload)) {
      keep(bytes_of(frame), payload, why);
    }
  }

  bool empty() const { return frames_.empty(); }
  size_t size() const { return frames_.size(); }
  // More answers wait than the requests of an honest peer can have caused.
  bool is_swamped() const { return cost_of_answers_ > session_.params().largest_cost_of_answers; }

  bool send_waiting() override {
    while (!empty() && post(frames_.begin()->bytes, {})) drop(frames_.begin());
    return empty();
  }

  void drop_if(bool (*is_needless)(FrameType)) {
    for (auto frame = frames_.begin(); frame != frames_.end();)
      frame = is_needless(type_of(frame->bytes)) ? drop(frame) : std::next(frame);
  }

 private:
  // A frame that has waited is in one piece, and may be longer than a head.
  bool post(Bytes frame, Iov payload) {
    const FrameKind kind = is_replayed(type_of(frame)) ? FrameKind::kLasting : FrameKind::kTransient;
    return is_taken(payload.empty() ? scheduler_.send(kind, {}, std::array{iovec_of(frame)})
                                    : scheduler_.send(kind, frame, payload));
  }

  void keep(Bytes head, Iov payload, Control why) {
    if (session_.has_ended()) return;
    const size_t length = head.size() + total_length(payload);
    frames_.reserve(length);
    frames_.write_head(head);
    frames_.push_copy(payload, static_cast<uint8_t>(why));
    if (why == Control::kAnswer) cost_of_answers_ += FrameQueue::cost_of(length);
    scheduler_.add_answers(*this);
  }

  FrameQueue::Position drop(FrameQueue::Position frame) {
    if (static_cast<Control>(frame->kind) == Control::kAnswer)
      cost_of_answers_ -= FrameQueue::cost_of(frame->length());
    return frames_.erase(frame);
  }

  Session& session_;
  Scheduler& scheduler_;
  FrameQueue frames_{session_.buffers()};
  size_t cost_of_answers_ = 0;
};

}  // namespace tether
