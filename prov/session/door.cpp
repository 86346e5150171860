// Admission: waits for each caller's hello, and turns away those who have no business here.
#include "session/door.hpp"

#include <tuple>

#include "base/crc.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "session/attempt.hpp"
#include "wire/invitation.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostReportedRefusals = 64;

}  // namespace

Status Call::answer(Hello reply) const {
  reply.purpose = request.purpose;
  reply.callee = request.sender.id;
  return carrier->send(reply.encode(key, request.nonce));
}

Door::Door(Reactor& reactor, const Params& params, Purpose purpose, Callback<Call&> on_admitted)
    : reactor_(reactor),
      patience_(std::clamp<Duration>(params.timeout, 1s, 5s)),
      key_(params.key),
      purpose_(purpose),
      on_admitted_(on_admitted) {}

void Door::open(EndpointId own, const Transports& transports, bool admits_anyone) {
  own_ = own;
  transports_ = transports;
  admits_anyone_ = admits_anyone;
}

void Door::on_call(std::unique_ptr<Carrier> carrier) {
  make_room_in(silent_);
  const auto visitor = silent_.emplace(silent_.end(), *this, std::move(carrier));
  visitor->place = visitor;
  reactor_.at(now() + patience_, visitor->deadline);
  if (const Status status = visitor->carrier->attach(*visitor); !status.ok()) visitor->on_broken(status);
}

void Door::make_room_in(Line& line) {
  if (line.size() == kMostVisitors) line.front().run_out_of_time();
}

void Door::Visitor::on_broken(Status status) {
  status.is_exhaustion() ? door.dismiss(*this, Hello::for_exhaustion(status)) : door.remove(*this);
}

void Door::dismiss(Visitor& visitor, const Hello& answer) {
  std::ignore = visitor.carrier->send(answer.encode());  // it is hung up on either way
  remove(visitor);
}

void Door::on_hello(Visitor& visitor, const WireHello& wire) {
  std::optional<Hello> hello;
  try {
    hello = Hello::decode(wire);
  } catch (const std::bad_alloc&) {
    return visitor.on_broken(Status(FI_ENOMEM));
  }
  if (!hello) return remove(visitor);
  const Verdict verdict = screen(visitor, *hello, wire);
  if (verdict == Verdict::kChallenge) return challenge(visitor);
  if (verdict == Verdict::kInvitation) return pass_on_invitation(visitor, *hello);
  if (verdict != Verdict::kAccepted) {
    report_refusal(visitor, *hello, verdict);
    return dismiss(visitor, {.verdict = verdict});
  }
  Call call{*hello, std::move(visitor.carrier), key_};
  remove(visitor);
  try {
    on_admitted_(call);
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(Status(FI_ENOMEM), "take a call");
    if (call.carrier) std::ignore = call.answer(Hello::for_exhaustion(Status(FI_ENOMEM)));
  }
}

Verdict Door::screen(const Visitor& visitor, const Hello& hello, const WireHello& wire) const {
  const bool is_invitation = hello.verdict == Verdict::kInvitation;
  if (hello.verdict != Verdict::kRequest && !is_invitation) return Verdict::kIncompatible;
  const bool knows_us = hello.callee == own_ || (hello.callee == kUnknownId && admits_anyone_);
  if (!knows_us || hello.purpose != purpose_) return Verdict::kStranger;
  if (is_invitation) return screen_invitation(visitor, wire);
  if (hello.terms.has(Terms::kKeyed) != static_cast<bool>(key_)) return Verdict::kWrongKey;
  // The caller proves first, so that a stranger gets nothing to try guesses against.
  if (key_ && !visitor.challenge) return Verdict::kChallenge;
  if (key_ && !wire.is_proven(key_, *visitor.challenge)) return Verdict::kWrongKey;
  if (hello.terms.has(Terms::kIntegrity) && !has_crc32c()) return Verdict::kIncompatible;
  return transports_[visitor.carrier->kind()] != nullptr ? Verdict::kAccepted : Verdict::kLinkBarred;
}

// A datagram comes here only to be refused for its key. The verbs transport answers the others itself.
Verdict Door::screen_invitation(const Visitor& visitor, const WireHello& wire) const {
  if (transports_[LinkKind::kVerbs] == nullptr) return Verdict::kLinkBarred;
  if (!Invitation::is_keyed_alike(wire, key_)) return Verdict::kWrongKey;
  return visitor.carrier->kind() == LinkKind::kTcp ? Verdict::kInvitation : Verdict::kIncompatible;
}

// The caller comes again on the queue pair, and is screened there.
void Door::pass_on_invitation(Visitor& visitor, const Hello& hello) {
  auto call = transports_[LinkKind::kVerbs]->take_invitation(hello, visitor.carrier);
  if (!call.ok()) return dismiss(visitor, {.verdict = Verdict::kLinkDown});
  remove(visitor);
  if (*call) on_call(std::move(*call));
}

void Door::challenge(Visitor& visitor) {
  auto nonce = random_value<Nonce>();
  if (!nonce.ok()) return remove(visitor);
  make_room_in(challenged_);
  challenged_.splice(challenged_.end(), silent_, visitor.place);
  visitor.challenge = *nonce;
  reactor_.at(now() + patience_, visitor.deadline);
  Status status = visitor.carrier->send(Hello{.verdict = Verdict::kChallenge, .nonce = *nonce}.encode());
  if (status.ok()) status = visitor.carrier->attach(visitor);
  if (!status.ok()) visitor.on_broken(status);
}

// A caller repeats its dial, and gets one line for all of them.
void Door::report_refusal(const Visitor& visitor, const Hello& hello, Verdict verdict) {
  const bool is_foreign = hello.version != WireHello::kVersion;
  if (verdict != Verdict::kStranger && verdict != Verdict::kWrongKey && !is_foreign) return;
  // An invitation does not say who sends it, but all those of one endpoint have the same nonce.
  const EndpointId caller = hello.names_sender() ? hello.sender.id : hello.nonce[0];
  const bool comes_again_over_tcp =
      !hello.names_sender() && verdict == Verdict::kStranger && transports_[LinkKind::kTcp] != nullptr;
  if (comes_again_over_tcp || reported_.size() == kMostReportedRefusals ||
      std::ranges::count(reported_, caller) > 0)
    return;
  reported_.push_back(caller);
  const std::optional<Ip> ip = visitor.carrier->remote_ip();
  const std::string who = hello.names_sender() ? "that says it is " + hello.sender.where()
                          : ip                 ? "at " + ip->text()
                          : is_foreign         ? "on this host or on RDMA"
                                               : "on RDMA";
  const std::string why =
      is_foreign                      ? LastingRefusal{verdict, hello.version}.text()
      : verdict == Verdict::kWrongKey ? "wrong key (auth_key or FI_TETHER_AUTH_KEY); give both the same"
      : hello.purpose != purpose_
          ? "it wants the other type of endpoint; FI_EP_RDM and FI_EP_MSG do not mix"
          : "wrong endpoint id; it may have the address of an earlier process, and needs this one's";
  log_new_warning("refused a caller %s: %s", who.c_str(), why.c_str());
}

}  // namespace tether
