// A call to one of a peer's IPs, on one link after another, up to the answer or the last failure.
#include "session/attempt.hpp"

#include "base/random.hpp"

namespace tether {

constexpr auto kPassingRefusals =
    std::to_array<std::pair<Verdict, int>>({{Verdict::kLinkDown, FI_ENETUNREACH},
                                            {Verdict::kTryAgain, FI_EAGAIN},
                                            {Verdict::kOutOfDescriptors, FI_EMFILE},
                                            {Verdict::kOutOfMemory, FI_ENOMEM},
                                            {Verdict::kNoRoom, FI_ENOSPC},
                                            {Verdict::kCannotPass, ETOOMANYREFS}});

std::string LastingRefusal::text() const {
  if (verdict == Verdict::kLinkBarred)
    return "FI_TETHER_LINKS there and here leaves no link that joins the two";
  if (verdict == Verdict::kWrongKey)
    return "the two do not have the same key (auth_key or FI_TETHER_AUTH_KEY)";
  if (version == WireHello::kVersion) return "it does not take this kind of call";
  return "it speaks version " + std::to_string(version) + " of Tether's wire, and this process version " +
         std::to_string(WireHello::kVersion) + "; run the same release on both";
}

bool Attempt::try_next_link() {
  carrier_.reset();
  request_.reset();
  was_challenged_ = false;
  while (next_link_ < kLinkKinds.size() && !stays_on_link()) {
    link_ = kLinkKinds[next_link_++];
    Transport* const transport = caller_.transports[link_];
    if (transport == nullptr || (destination_.rail_choice && destination_.exit->kind != link_)) continue;
    refusal_.reset();
    const Status status = call(*transport);
    if (status.ok()) {
      failures_[link_] = cause_ = status;
      return true;
    }
    note_failure(status);
  }
  return false;
}

// What passes in a moment is no reason to settle for a worse link.
bool Attempt::stays_on_link() const {
  return cause_.error() == FI_EAGAIN || cause_.error() == FI_ENOSPC ||
         (cause_.error() == ETOOMANYREFS && sink_.waits_for_shortage());
}

Status Attempt::call(Transport& transport) try {
  if (link_ == LinkKind::kShm && !caller_.may_share_memory()) return Status(FI_EMFILE);
  auto carrier = transport.dial(destination_);
  const Status status = carrier.ok() ? (*carrier)->attach(*this) : carrier.status();
  if (status.ok()) carrier_ = std::move(*carrier);
  return status;
} catch (const std::bad_alloc&) {
  return Status(FI_ENOMEM);
}

// Shared memory is refused wherever the peer is on another host, which says nothing about the peer.
void Attempt::note_failure(Status cause) {
  has_found_nobody_ =
      has_found_nobody_ || (cause.error() == FI_ECONNREFUSED && !refusal_ && link_ != LinkKind::kShm);
  has_met_outage_ = has_met_outage_ || (!refusal_ && link_ != LinkKind::kShm);
  failures_[link_] = cause_ = cause.error() == kRefusedOnTheWay ? Status(FI_ECONNREFUSED) : cause;
}

void Attempt::on_broken(Status status) {
  was_left_unanswered_ = was_left_unanswered_ || (status.error() == FI_ECONNRESET && is_heard());
  note_failure(status);
  if (!try_next_link()) sink_.on_failed(*this);
}

void Attempt::on_open() {
  if (const Status status = send_request(); !status.ok()) on_broken(status);
}

Status Attempt::send_request() try {
  request_ = sink_.make_request(*this);
  if (caller_.params.key) {
    auto nonce = random_value<Nonce>();
    if (!nonce.ok()) return nonce.status();
    request_->nonce = *nonce;
  }
  return carrier_->send(request_->encode());
} catch (const std::bad_alloc&) {
  return Status(FI_ENOMEM);
}

void Attempt::answer_challenge(const Nonce& challenge) {
  if (!caller_.params.key || std::exchange(was_challenged_, true)) return on_broken(Status(EPROTO));
  if (const Status status = send_proof(challenge); !status.ok()) on_broken(status);
}

Status Attempt::send_proof(const Nonce& challenge) try {
  const Status status = carrier_->send(request_->encode(caller_.params.key, challenge));
  return status.ok() ? carrier_->attach(*this) : status;
} catch (const std::bad_alloc&) {
  return Status(FI_ENOMEM);
}

void Attempt::on_hello(const WireHello& wire) {
  std::optional<Hello> answer;
  try {
    answer = Hello::decode(wire);
  } catch (const std::bad_alloc&) {
    return on_broken(Status(FI_ENOMEM));
  }
  if (!answer || answer->verdict == Verdict::kRequest) return on_broken(Status(EPROTO));
  // An invitation may be refused before there is a request.
  if (!request_ && (answer->names_sender() || answer->verdict == Verdict::kChallenge))
    return on_broken(Status(EPROTO));
  if (answer->verdict == Verdict::kChallenge) return answer_challenge(answer->nonce);
  if (!answer->names_sender()) return on_refused(*answer);
  // A connection is answered by a new endpoint, after the listener has checked the id.
  const bool is_wanted = request_->purpose == Purpose::kConnection || request_->callee == kUnknownId ||
                         request_->callee == answer->sender.id;
  if (!is_wanted) return on_refused({.verdict = Verdict::kStranger});
  const Key& key = caller_.params.key;
  if (key && !wire.is_proven(key, request_->nonce)) return on_refused({.verdict = Verdict::kWrongKey});
  sink_.on_answer(*this, *answer, std::move(carrier_));
}

void Attempt::on_refused(const Hello& answer) {
  switch (answer.verdict) {
    case Verdict::kLinkBarred:
    case Verdict::kIncompatible:
      refusal_ = {answer.verdict, answer.version, answer.verdict != Verdict::kLinkBarred || !has_met_outage_};
      // An endpoint does not change its version, so that is another one.
      has_found_nobody_ = has_found_nobody_ || answer.version != WireHello::kVersion;
      return on_broken(Status(FI_ECONNREFUSED));
    case Verdict::kWrongKey:
      refusal_ = {answer.verdict, answer.version};
      next_link_ = kLinkKinds.size();
      return on_broken(Status(FI_EPERM));
    case Verdict::kStranger:
      has_found_nobody_ = true;
      return on_broken(Status(FI_ECONNREFUSED));
    default:
      const auto* const passing =
          std::ranges::find(kPassingRefusals, answer.verdict, &std::pair<Verdict, int>::first);
      return on_broken(Status(passing != kPassingRefusals.end() ? passing->second : EPROTO));
  }
}

}  // namespace tether
