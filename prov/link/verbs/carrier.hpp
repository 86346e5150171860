// Carries a session's hellos over the queue pair that becomes its link, which proves the path before it is
// trusted with anything.
#pragma once

#include "link/verbs/home.hpp"

namespace tether {

class VerbsCarrier : public Carrier, public NewLink::Owner {
 public:
  explicit VerbsCarrier(VerbsHome& home) : home_(home) {}

  // For the invited side: connects a new queue pair, and gives its address.
  Result<QueuePairAddress> take_invitation(const Invitation& invitation, const std::optional<Ip>& from);

  LinkKind kind() const final { return LinkKind::kVerbs; }
  std::optional<Ip> remote_ip() const final { return remote_ip_; }
  Exit exit() const final { return link_ ? link_->exit() : Exit{}; }
  Status attach(CarrierSink& sink) override;
  Status send(const WireHello& hello) final;
  Result<std::unique_ptr<Stream>> into_link(StreamSink& sink) final;

 protected:
  void on_link_frame(Bytes frame) final;
  void on_link_broken(Status status) override;

  VerbsHome& home_;
  CarrierSink* sink_ = nullptr;
  NewLink::Owned link_;
  std::optional<Ip> remote_ip_;
};

}  // namespace tether
