// The part of a session that answers the peer's calls.
#include "base/log.hpp"
#include "session/session.hpp"

namespace tether {
namespace {

// With back-off, this many calls take the peer about two seconds.
constexpr uint32_t kCallsBeforeYielding = 16;

}  // namespace

// A call may show that the peer has closed, or has given up on this session and begun the next.
void Session::hear(const Hello& request) {
  if (has_ended() || ending_ || epoch_ == 0) return;
  if (is_later(request.terms.generation, generation_)) {
    if (state_ == State::kAnswered) link_->abort();
    if (state_ >= State::kConnected) lose(Loss::kAbandoned);
    return;
  }
  Bytes data(request.data.data(), request.data.size());
  const auto frame = take<AnswerFrame>(data);
  if (!request.terms.has(Terms::kGoodbye) || request.terms.generation != generation_ || !frame ||
      frame->type != FrameType::kGoodbye)
    return;
  farewell_ = {request.terms.accepted, *frame};
  has_link() ? link_->sever() : take_farewell();
}

Terms Session::terms_of_refusal() const {
  const bool is_lost = !ending_.value_or(cause_).ok();
  return {.generation = static_cast<uint16_t>(generation_ + (is_lost ? 1 : 0)), .epoch = epoch_};
}

// A session that is dead accepts a call on behalf of the next one.
Verdict Session::judge(const Hello& request) {
  // A peer that heard of an end would take it for a close.
  if (has_ended() && !last_frame_.empty() && !says_goodbye()) return Verdict::kStranger;
  if (request.terms.has(Terms::kGoodbye)) return Verdict::kEnded;
  if (is_later(request.terms.generation, generation_)) {
    if (state_ == State::kDeparted || observer_ != nullptr || request.terms.accepted != 0)
      return Verdict::kEnded;
    return state_ == State::kDead || state_ < State::kAnswered ? Verdict::kAccepted : Verdict::kDuplicate;
  }
  if (has_ended() || ending_ || request.terms.generation != generation_) return Verdict::kEnded;
  if (farewell_) return Verdict::kDuplicate;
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

// A caller that keeps calling is polling and has not answered our call, so it is not the peer that we are
// calling.
bool Session::may_be_dialling() { return awaits_answer() && ++calls_crossed_ < kCallsBeforeYielding; }

// The count in the answer must be final, so a link that the peer has given up on ends first.
void Session::take_call(ConnectionRequest& call) {
  generation_ = call.request.terms.generation;
  if (!has_link()) {
    accept_call(call);
    return;
  }
  next_call_ = std::make_unique<ConnectionRequest>(std::move(call));
  link_->abort();
}

bool Session::accept_call(const ConnectionRequest& call) {
  const Hello& request = call.request;
  // The old link may have brought an ack that shows this hello to be an old one.
  if (resumable_ != nullptr && !resumable_->can_resume_from(request.terms.accepted)) return false;
  const std::optional<Ip> ip = call.carrier->remote_ip();
  const bool is_plain = call.carrier->kind() == LinkKind::kShm && resumable_ == nullptr &&
                        !request.terms.has(Terms::kResumable);
  Status status(FI_ENOMEM);
  try {
    status = call.answer(
        {.verdict = Verdict::kAccepted, .sender = caller_.address, .terms = terms(request.terms.epoch)});
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(status, "take a call");
  }
  const bool has_answered = status.ok();
  if (has_answered) status = take_link(*call.carrier, request.terms);
  if (!status.ok()) {
    // The caller may have used the link already, and plain shared memory keeps nothing to send again.
    if (has_answered && is_plain && status.is_out_of_memory()) run_out_of_memory();
    log_info("cannot accept a call: %s", status.text());
    return false;
  }
  passed_over_ = {};
  note_way_back(request.sender, ip, false);
  if (state_ == State::kResuming) {
    begin_using_link();
  } else {
    state_ = State::kAnswered;
    detector_.on_hello(address_.ips.size());
  }
  return true;
}

}  // namespace tether
