// An invitation by datagram with the wrong key, as a call. The endpoint refuses it and warns of it like any
// other, so a caller that also tries TCP still gets one warning.
#pragma once

#include "link/verbs/ud_listener.hpp"

namespace tether {

class RefusedDatagram final : public Carrier {
 public:
  RefusedDatagram(UdListener& ud_listener, const UdListener::Arrival& arrival, const Key& own_key)
      : ud_listener_(ud_listener), arrival_(arrival), is_keyed_(own_key) {}

  LinkKind kind() const override { return LinkKind::kVerbs; }
  std::optional<Ip> remote_ip() const override { return arrival_.sender_ip(); }

  Status attach(CarrierSink& sink) override {
    sink_ = &sink;
    ud_listener_.nic().loop().soon(deliver_);
    return {};
  }

  // A datagram needs the ticket to find its dialler, so the refusal is an answer without a queue pair. It has
  // no proof, against which a stranger could try guesses.
  Status send(const WireHello& /*refusal*/) override {
    auto sender = ud_listener_.sender_of(arrival_);
    if (!sender.ok()) return sender.status();
    const Invitation empty{.ticket = arrival_.invitation.ticket, .queue_pair = {}, .is_answer = 1};
    Hello answer = empty.as_hello(Purpose::kSession, kUnknownId);
    answer.terms.features = is_keyed_ ? Terms::kKeyed : 0;
    ud_listener_.send(*sender, answer.encode());
    return {};
  }

  Result<std::unique_ptr<Stream>> into_link(StreamSink& /*sink*/) override { return Status(FI_EPERM); }

 private:
  // The upcall destroys this carrier, so it gets a copy.
  void deliver() { sink_->on_hello(WireHello(arrival_.wire)); }

  UdListener& ud_listener_;
  UdListener::Arrival arrival_;
  bool is_keyed_;
  CarrierSink* sink_ = nullptr;
  Task deliver_{Callback<>::to<&RefusedDatagram::deliver>(this)};
};

}  // namespace tether
