// The part of a session that answers the peer's calls.
#include "base/log.hpp"
#include "session/session.hpp"

namespace tether {
namespace {

// With back-off, this many calls take the peer about two seconds.
constexpr uint32_t kCallsBeforeYielding = 16;

}  // namespace

Verdict Session::judge(const Hello& request) {
  if (has_ended() || ending_) return Verdict::kEnded;
  if (resumable_ == nullptr && request.terms.accepted != 0) return Verdict::kEnded;  // we have forgotten it
  // A caller that does not know our id may not know that it has a link with us either.
  const bool is_stale = request.terms.epoch <= epoch_ || (request.callee == kUnknownId && epoch_ != 0) ||
                        (resumable_ != nullptr && !resumable_->can_resume_from(request.terms.accepted));
  if (is_stale || next_call_ || (link_ && resumable_ == nullptr)) return Verdict::kDuplicate;
  // Crossed dials: the call of the lower id wins, unless it keeps getting nowhere.
  const bool ours_wins = awaits_answer() && caller_.address.id < request.sender.id &&
                         ++calls_crossed_ % kCallsBeforeYielding != 0;
  return ours_wins ? Verdict::kDuplicate : Verdict::kAccepted;
}

// The caller is at work, so if it were our peer it would have answered by then: ours is another, and busy.
bool Session::may_be_dialling(const Address& peer) {
  return address_.port == peer.port && awaits_answer() && ++calls_crossed_ < kCallsBeforeYielding;
}

// The count in the answer must be final, so a link that the peer has given up on ends first.
void Session::take_call(Call& call) {
  if (!has_link()) {
    accept_call(call);
    return;
  }
  next_call_ = std::make_unique<Call>(std::move(call));
  link_->abort();
}

bool Session::accept_call(const Call& call) {
  const Hello& request = call.request;
  // The old link may have brought an ack that shows this hello to be an old one.
  if (resumable_ != nullptr && !resumable_->can_resume_from(request.terms.accepted)) return false;
  const std::optional<Ip> ip = call.carrier->remote_ip();
  Status status = call.answer(
      {.verdict = Verdict::kAccepted, .sender = caller_.address, .terms = terms(request.terms.epoch)});
  if (status.ok()) status = take_link(*call.carrier, request.terms);
  if (!status.ok()) {
    log_info("cannot accept %s: %s", request.sender.where().c_str(), status.text());
    return false;
  }
  passed_over_ = {};
  note_way_back(request.sender, ip, false);
  if (state_ == State::kResuming) {
    begin_using_link();
  } else {
    state_ = State::kAnswered;
  }
  return true;
}

}  // namespace tether
