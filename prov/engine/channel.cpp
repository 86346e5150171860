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
  for (auto frame = backlog_.begin(); frame != backlog_.end();)
    frame = is_replayed(type_of(frame->bytes)) ? std::next(frame) : backlog_.erase(frame);
}

void Channel::keep(Bytes header, Iov payload) {
  if (session_.has_ended()) return;
  backlog_.draft({header}, total_length(payload));
  backlog_.push_copy(payload);
}

bool Channel::flush_control() {
  while (!backlog_.empty() && send(backlog_.begin()->bytes, {}) == Posted::kAccepted) backlog_.pop_front();
  return backlog_.empty();
}

}  // namespace tether
