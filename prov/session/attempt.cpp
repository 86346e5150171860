// A call to one of a peer's IPs, on one link after another, up to the answer or the last failure.
#include "session/attempt.hpp"

#include "base/crc.hpp"
#include "base/random.hpp"

namespace tether {

bool Attempt::try_next_link() {
  carrier_.reset();
  request_.reset();
  was_challenged_ = false;
  // A crowd at the door of a better link is no reason to settle for a worse one.
  while (next_link_ < kLinkKinds.size() && cause_.error() != FI_EAGAIN) {
    link_ = kLinkKinds[next_link_++];
    Transport* const transport = caller_.transports[link_];
    if (transport == nullptr) continue;
    auto carrier = transport->dial(destination_);
    refusal_ = nullptr;
    failures_[link_] = cause_ = carrier.ok() ? (*carrier)->attach(*this) : carrier.status();
    if (cause_.ok()) {
      carrier_ = std::move(*carrier);
      return true;
    }
  }
  return false;
}

void Attempt::on_broken(Status status) {
  failures_[link_] = cause_ = status;
  if (!try_next_link()) sink_.on_failed(*this);
}

void Attempt::on_open() {
  request_ = sink_.make_request(*this);
  if (caller_.params.key) {
    auto nonce = random_value<Nonce>();
    if (!nonce.ok()) return on_broken(nonce.status());
    request_->nonce = *nonce;
  }
  if (const Status status = carrier_->send(request_->encode()); !status.ok()) on_broken(status);
}

void Attempt::answer_challenge(const Nonce& challenge) {
  if (!caller_.params.key || std::exchange(was_challenged_, true)) return on_broken(Status(EPROTO));
  Status status = carrier_->send(request_->encode(caller_.params.key, challenge));
  if (status.ok()) status = carrier_->attach(*this);
  if (!status.ok()) on_broken(status);
}

void Attempt::on_hello(const WireHello& wire) {
  const auto answer = Hello::decode(wire);
  if (!answer || answer->verdict == Verdict::kRequest) return on_broken(Status(EPROTO));
  // An invitation may be refused before there is a request.
  if (!request_ && (answer->names_sender() || answer->verdict == Verdict::kChallenge))
    return on_broken(Status(EPROTO));
  if (answer->verdict == Verdict::kChallenge) return answer_challenge(answer->nonce);
  if (!answer->names_sender()) return on_refused(answer->verdict);
  // A connection is answered by a new endpoint, after the listener has checked the id.
  const bool is_wanted = request_->purpose == Purpose::kConnection || request_->callee == kUnknownId ||
                         request_->callee == answer->sender.id;
  if (!is_wanted) return on_refused(Verdict::kStranger);
  const Key& key = caller_.params.key;
  if (key && !wire.is_proven(key, request_->nonce)) return on_refused(Verdict::kWrongKey);
  if (answer->terms.has(Terms::kIntegrity) && !has_crc32c()) return on_refused(Verdict::kIncompatible);
  sink_.on_answer(*this, *answer, std::move(carrier_));
}

void Attempt::on_refused(Verdict verdict) {
  switch (verdict) {
    case Verdict::kLinkBarred:
      refusal_ = "FI_TETHER_LINKS there and here leaves no link that joins the two";
      return on_broken(Status(FI_ECONNREFUSED));
    case Verdict::kIncompatible:
      refusal_ =
          "it runs a release of Tether with a different wire format, or one build lacks FI_TETHER_INTEGRITY";
      return on_broken(Status(FI_ECONNREFUSED));
    case Verdict::kWrongKey:
      refusal_ = "the two do not have the same key (auth_key or FI_TETHER_AUTH_KEY)";
      next_link_ = kLinkKinds.size();
      return on_broken(Status(FI_EPERM));
    case Verdict::kLinkDown:
      return on_broken(Status(FI_ENETUNREACH));
    case Verdict::kTryAgain:
      return on_broken(Status(FI_EAGAIN));
    case Verdict::kOutOfDescriptors:
      return on_broken(Status(FI_EMFILE));
    case Verdict::kOutOfMemory:
      return on_broken(Status(FI_ENOMEM));
    default:
      return on_broken(Status(FI_ECONNREFUSED));
  }
}

}  // namespace tether
