// Admission: waits for each caller's hello, and turns away those who have no business here.
#include "session/acceptor.hpp"

#include <tuple>

#include "base/log.hpp"
#include "base/random.hpp"
#include "session/attempt.hpp"
#include "wire/invitation.hpp"

namespace tether {

using namespace std::chrono_literals;

constexpr size_t kMostReportedRefusals = 64;
// What a listener accepts in one poll.
constexpr size_t kFewestIncoming = 32;

Status ConnectionRequest::answer(Hello reply) const {
  reply.purpose = request.purpose;
  reply.callee = request.sender.id;
  return carrier->send(reply.encode(key, request.nonce));
}

Acceptor::Acceptor(EventLoop& loop, const Params& params, Purpose purpose,
                   Callback<ConnectionRequest&> on_admitted)
    : loop_(loop),
      patience_(std::clamp<Duration>(params.timeout, 1s, 5s)),
      key_(params.key),
      purpose_(purpose),
      on_admitted_(on_admitted) {}

void Acceptor::open(EndpointId own, const Transports& transports, bool admits_anyone) {
  own_ = own;
  transports_ = transports;
  admits_anyone_ = admits_anyone;
}

void Acceptor::on_call(std::unique_ptr<Carrier> carrier) {
  Incoming& incoming = enqueue(std::move(carrier));
  if (const Status status = incoming.carrier->attach(incoming); !status.ok()) incoming.on_broken(status);
}

Acceptor::Incoming& Acceptor::enqueue(std::unique_ptr<Carrier> carrier) {
  make_room_in(silent_);
  const auto incoming = silent_.emplace(silent_.end(), *this, std::move(carrier));
  incoming->place = incoming;
  loop_.at(now() + patience_, incoming->deadline);
  return *incoming;
}

void Acceptor::make_room_in(Line& line) {
  if (line.size() >= kFewestIncoming && line.size() >= std::min(descriptor_limit() / 8, kMostIncoming))
    line.front().run_out_of_time();
}

void Acceptor::Incoming::on_broken(Status status) {
  status.is_exhaustion() ? acceptor.dismiss(*this, Hello::for_exhaustion(status)) : acceptor.remove(*this);
}

void Acceptor::dismiss(Incoming& incoming, const Hello& answer) {
  std::ignore = incoming.carrier->send(answer.encode());  // it is hung up on either way
  remove(incoming);
}

void Acceptor::on_hello(Incoming& incoming, const WireHello& wire) {
  std::optional<Hello> hello;
  try {
    hello = Hello::decode(wire);
  } catch (const std::bad_alloc&) {
    return incoming.on_broken(Status(FI_ENOMEM));
  }
  if (!hello) return remove(incoming);
  if (directory_ != nullptr) return forward(incoming, *hello, wire);
  const Verdict verdict = screen(incoming, *hello, wire);
  if (verdict == Verdict::kChallenge) return challenge(incoming);
  if (verdict == Verdict::kInvitation) return pass_on_invitation(incoming, *hello);
  if (verdict != Verdict::kAccepted) {
    report_refusal(incoming, *hello, verdict);
    return dismiss(incoming, {.verdict = verdict});
  }
  ConnectionRequest call{*hello, std::move(incoming.carrier), key_};
  remove(incoming);
  try {
    on_admitted_(call);
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(Status(FI_ENOMEM), "take a call");
    if (call.carrier) std::ignore = call.answer(Hello::for_exhaustion(Status(FI_ENOMEM)));
  }
}

// A client may well call for a connection that has been closed, so that gets no warning.
void Acceptor::forward(Incoming& incoming, const Hello& hello, const WireHello& wire) {
  const auto found = directory_->find(hello.callee);
  if (found == directory_->end()) return dismiss(incoming, {.verdict = Verdict::kStranger});
  std::unique_ptr<Carrier> carrier = std::move(incoming.carrier);
  remove(incoming);
  Acceptor& own = *found->second;
  own.on_hello(own.enqueue(std::move(carrier)), wire);
}

Verdict Acceptor::screen(const Incoming& incoming, const Hello& hello, const WireHello& wire) const {
  const bool is_invitation = hello.verdict == Verdict::kInvitation;
  if (hello.verdict != Verdict::kRequest && !is_invitation) return Verdict::kIncompatible;
  const bool knows_us = hello.callee == own_ || (hello.callee == kUnknownId && admits_anyone_);
  if (!knows_us || hello.purpose != purpose_) return Verdict::kStranger;
  if (is_invitation) return screen_invitation(incoming, wire);
  if (hello.terms.has(Terms::kKeyed) != static_cast<bool>(key_)) return Verdict::kWrongKey;
  // The caller proves first, so that a stranger gets nothing to try guesses against.
  if (key_ && !incoming.challenge) return Verdict::kChallenge;
  if (key_ && !wire.is_proven(key_, *incoming.challenge)) return Verdict::kWrongKey;
  return transports_[incoming.carrier->kind()] != nullptr ? Verdict::kAccepted : Verdict::kLinkBarred;
}

// A datagram comes here only to be refused for its key. The verbs transport answers the others itself.
Verdict Acceptor::screen_invitation(const Incoming& incoming, const WireHello& wire) const {
  if (transports_[LinkKind::kVerbs] == nullptr) return Verdict::kLinkBarred;
  if (!Invitation::is_keyed_alike(wire, key_)) return Verdict::kWrongKey;
  return incoming.carrier->kind() == LinkKind::kTcp ? Verdict::kInvitation : Verdict::kIncompatible;
}

// The caller comes again on the queue pair, and is screened there.
void Acceptor::pass_on_invitation(Incoming& incoming, const Hello& hello) {
  auto call = transports_[LinkKind::kVerbs]->take_invitation(hello, incoming.carrier);
  if (!call.ok()) return dismiss(incoming, {.verdict = Verdict::kLinkDown});
  remove(incoming);
  if (*call) on_call(std::move(*call));
}

void Acceptor::challenge(Incoming& incoming) {
  auto nonce = random_value<Nonce>();
  if (!nonce.ok()) return remove(incoming);
  make_room_in(challenged_);
  challenged_.splice(challenged_.end(), silent_, incoming.place);
  incoming.challenge = *nonce;
  loop_.at(now() + patience_, incoming.deadline);
  Status status = incoming.carrier->send(Hello{.verdict = Verdict::kChallenge, .nonce = *nonce}.encode());
  if (status.ok()) status = incoming.carrier->attach(incoming);
  if (!status.ok()) incoming.on_broken(status);
}

// A caller repeats its dial, and gets one line for all of them.
void Acceptor::report_refusal(const Incoming& incoming, const Hello& hello, Verdict verdict) {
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
  const std::optional<Ip> ip = incoming.carrier->remote_ip();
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
