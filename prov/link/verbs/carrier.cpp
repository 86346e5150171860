// Carries a session's hellos over the queue pair that becomes its link.
#include "link/verbs/carrier.hpp"

namespace tether {

Result<QueuePairAddress> VerbsCarrier::take_invitation(const Invitation& invitation,
                                                       const std::optional<Ip>& from) {
  const QueuePairAddress& peer = invitation.queue_pair;
  auto way = home_.way_to(peer, invitation.choice);
  auto link = way.ok() ? home_.open_link(*way, *this) : way.status();
  if (!link.ok()) return link.status();
  link_ = std::move(*link);
  remote_ip_ = from;
  if (const Status status = link_->link().connect(peer, VerbsLink::Turn::kSecond); !status.ok())
    return status;
  return link_->link().address();
}

Status VerbsCarrier::attach(CarrierSink& sink) {
  sink_ = &sink;
  return {};
}

Status VerbsCarrier::send(const WireHello& hello) {
  if (!link_ || !link_->has_link()) return Status(FI_ECONNRESET);
  link_->link().send_hello(hello);
  return {};
}

Result<std::unique_ptr<Stream>> VerbsCarrier::into_link(StreamSink& sink) { return link_->claim(sink); }

// Another version's hello may be of another length.
void VerbsCarrier::on_link_frame(Bytes frame) {
  WireHello hello{};
  copy_bytes(reinterpret_cast<std::byte*>(&hello), frame.first(std::min(frame.size(), sizeof hello)));
  if (sink_ != nullptr) std::exchange(sink_, nullptr)->on_hello(hello);
}

void VerbsCarrier::on_link_broken(Status status) {
  if (sink_ != nullptr) std::exchange(sink_, nullptr)->on_broken(status);
}

}  // namespace tether
