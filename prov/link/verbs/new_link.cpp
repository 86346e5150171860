// A verbs link that no session has yet. It outlives its owner for as long as a refusal takes to leave.
#include "link/verbs/new_link.hpp"

#include "base/log.hpp"

namespace tether {

Result<NewLink::Owned> NewLink::open(Nursery& nursery, const QueuePair::Way& way, WorkCounts& counts,
                                     Owner& owner) {
  auto pair = QueuePair::open(way, counts);
  if (!pair.ok()) {
    if (!way.nic->lacks_memory())  // which has been said
      log_warning("cannot make a queue pair on %s: %s", way.nic->name().c_str(), pair.status().text());
    return pair.status();
  }
  Owned made(&nursery.emplace_front(nursery, owner));
  made->place_ = nursery.begin();
  made->link_ = std::make_unique<VerbsLink>(std::move(*pair), *made);
  return made;
}

Result<std::unique_ptr<Stream>> NewLink::claim(StreamSink& sink) {
  if (const Status status = link_ ? link_->hand_to(sink) : Status(FI_ECONNRESET); !status.ok()) return status;
  return {std::move(link_)};
}

void NewLink::abandon() {
  owner_ = nullptr;
  if (!link_) {
    nursery_.erase(place_);
    return;
  }
  link_->nic().loop().at(now() + std::chrono::seconds(1), give_up_);
  link_->close_after({});
}

void NewLink::on_frame(Bytes frame) {
  if (owner_ != nullptr) owner_->on_link_frame(frame);
}

void NewLink::on_writable() {
  if (owner_ != nullptr) owner_->on_path_verified();
}

void NewLink::on_closed(const StreamEnd& end) {
  link_.reset();
  owner_ != nullptr ? owner_->on_link_broken(end.status) : abandon();
}

}  // namespace tether
