// A session as the protocol's parts use it: counted frames, and control frames that are never refused.
#include "engine/channel.hpp"

namespace tether {

void Channel::on_link() {
  const LinkLimits& limits = link().limits();
  statistics_ = &resources_.statistics[limits.kind];
  if (!std::exchange(has_used_[limits.kind], true)) ++statistics_->peers;
  kind_ = limits.kind;
  link_eager_max_ = limits.eager_max;
}

void Channel::on_interrupted() {
  drop_all([](FrameType type) { return !is_replayed(type); });
}

// Its last frame acknowledges everything.
void Channel::on_closing() {
  drop_all([](FrameType type) {
    return type == FrameType::kAck || type == FrameType::kPull || type == FrameType::kCheck;
  });
}

void Channel::on_ended() {
  backlog_ = {};
  cost_of_answers_ = ends_of_reads_ = 0;
}

void Channel::drop_all(bool (*is_dropped)(FrameType)) {
  for (auto frame = backlog_.begin(); frame != backlog_.end();)
    frame = is_dropped(type_of(frame->bytes)) ? drop(frame) : std::next(frame);
}

void Channel::keep(Bytes header, Iov payload, Control why) {
  if (session_.has_ended()) return;
  backlog_.draft({header}, total_length(payload));
  backlog_.push_copy(payload, static_cast<uint8_t>(why));
  if (why == Control::kAnswer) cost_of_answers_ += FrameQueue::cost_of(header.size() + total_length(payload));
  if (why == Control::kEndOfRead) ++ends_of_reads_;
}

FrameQueue::Position Channel::drop(FrameQueue::Position frame) {
  const auto why = static_cast<Control>(frame->kind);
  if (why == Control::kAnswer) cost_of_answers_ -= FrameQueue::cost_of(frame->length());
  if (why == Control::kEndOfRead) --ends_of_reads_;
  return backlog_.erase(frame);
}

bool Channel::flush_control() {
  while (!backlog_.empty() && send(backlog_.begin()->bytes, {}) == Posted::kAccepted) drop(backlog_.begin());
  return backlog_.empty();
}

}  // namespace tether
