// A session as the protocol's parts use it: counted frames, and control frames that are never refused.
#include "engine/channel.hpp"

namespace tether {

void Channel::on_connected() {
  statistics_ = &resources_.statistics[link().limits().kind];
  ++statistics_->peers;
  eager_max_ = resources_.params.eager_max.value_or(link().limits().eager_max);
}

void Channel::keep(Bytes header, Iov payload) {
  std::vector<std::byte> frame(header.size() + total_length(payload));
  copy_bytes(frame.data(), header);
  gather(frame.data() + header.size(), payload);
  backlog_.push_back(std::move(frame));
}

bool Channel::flush_control() {
  auto frame = backlog_.begin();
  while (frame != backlog_.end() && send(*frame, {}) == Posted::kAccepted) ++frame;
  backlog_.erase(backlog_.begin(), frame);
  return backlog_.empty();
}

}  // namespace tether
