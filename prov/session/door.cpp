// Admission: waits for each caller's hello, and turns away those who have no business here.
#include "session/door.hpp"

#include <tuple>

namespace tether {

void Door::open(EndpointId own, const Transports& transports, bool admits_anyone) {
  own_ = own;
  transports_ = transports;
  admits_anyone_ = admits_anyone;
}

void Door::on_call(std::unique_ptr<Carrier> carrier) {
  const auto call = calls_.emplace(calls_.end(), *this, std::move(carrier));
  call->place = call;
  if (!call->carrier->attach(*call).ok()) calls_.erase(call);
}

void Door::on_hello(Call& call, const WireHello& wire) {
  std::unique_ptr<Carrier> carrier = std::move(call.carrier);
  calls_.erase(call.place);
  const auto hello = Hello::decode(wire);
  if (!hello) return;
  const Verdict verdict = screen(*hello, carrier->kind());
  if (verdict == Verdict::kAccepted) return on_admitted_(*hello, carrier);
  std::ignore = carrier->send(Hello{verdict, kUnknownId, {}}.encode());  // it is hung up on either way
}

Verdict Door::screen(const Hello& hello, LinkKind kind) const {
  if (hello.verdict != Verdict::kRequest) return Verdict::kIncompatible;
  const bool knows_us = hello.callee == own_ || (hello.callee == kUnknownId && admits_anyone_);
  if (!knows_us || hello.purpose != purpose_) return Verdict::kStranger;
  return transports_[kind] != nullptr ? Verdict::kAccepted : Verdict::kLinkBarred;
}

}  // namespace tether
