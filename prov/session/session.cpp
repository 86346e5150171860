// How a session comes by a link, and how it ends.
#include "session/session.hpp"

#include <tuple>

#include "base/log.hpp"
#include "session/checked_link.hpp"
#include "session/link_reasons.hpp"
#include "session/switchboard.hpp"

namespace tether {

Session::Session(Switchboard& switchboard, Address address)
    : switchboard_(switchboard), caller_(switchboard.caller()), address_(std::move(address)) {}

Terms Session::terms(uint32_t epoch) const {
  return {.features = (caller_.params.integrity ? Terms::kIntegrity : 0) |
                      (caller_.params.key ? Terms::kKeyed : 0) |
                      (resumable_ != nullptr ? Terms::kResumable : 0) |
                      (caller_.transports[LinkKind::kVerbs] != nullptr ? Terms::kVerbs : 0),
          .epoch = epoch,
          .accepted = resumable_ != nullptr ? resumable_->accepted() : 0,
          .credit = caller_.credit};
}

// The count in it stays true, since a dial lasts only while there is no link.
Hello Session::request(Purpose purpose) const {
  return {.purpose = purpose, .sender = caller_.address, .terms = terms(epoch_after(epoch_))};
}

void Session::connect() {
  wanted_ = true;
  if (state_ != State::kIdle) return;
  if (is_with_self()) {
    reactor().soon(connect_to_self_);
  } else {
    dial_ = std::make_unique<Dial>(caller_, address_,
                                   Errand{request(Purpose::kSession), now() + caller_.params.timeout},
                                   static_cast<DialSink&>(*this));
  }
  state_ = State::kDialling;
}

void Session::connect_to_self() {
  Status status;
  for (const LinkKind kind : kLinkKinds) {
    Transport* const transport = caller_.transports[kind];
    if (transport == nullptr) continue;
    status =
        take_link(kind, terms(epoch_after(epoch_)), [&](LinkSink& sink) { return transport->loop(sink); });
    if (status.ok()) return begin_using_link();
  }
  on_gave_up(status);
}

void Session::on_answer(const Hello& answer, Carrier& carrier, Ip ip) {
  const bool is_resuming = state_ == State::kResuming;
  const LinkFailures failures = passed_over_ = dial_->failures();
  if (observer_ != nullptr && !is_resuming) return on_connection_answer(answer, carrier, ip);
  Session& owner = is_resuming ? *this : switchboard_.identify(*this, answer.sender);
  // What our hello said is true of another session only if that has had no link either.
  if (&owner != this && (owner.epoch_ != 0 || owner.has_ended())) return;
  if (answer.verdict == Verdict::kDuplicate) return;
  // A peer ends a session that never began only by closing.
  if (answer.verdict != Verdict::kAccepted) return owner.cut(is_resuming ? Status(FI_ECONNRESET) : Status());
  if (answer.terms.epoch <= owner.epoch_) return;
  if (resumable_ != nullptr ? !resumable_->can_resume_from(answer.terms.accepted)
                            : answer.terms.accepted != 0)
    return owner.cut(Status(FI_ECONNRESET));
  const std::optional<Ip> reached = carrier.has_reached_ip() ? ip : carrier.remote_ip();
  // If this fails, the dial goes on, and the peer takes the hang-up for a call that never was.
  if (!owner.take_link(carrier, answer.terms).ok()) return;
  owner.passed_over_ = failures;
  owner.note_way_back(answer.sender, reached, carrier.has_reached_ip());
  owner.begin_using_link();
}

void Session::merge_into(Session& owner) {
  dial_.reset();
  state_ = State::kDeparted;
  on_merged(owner);
}

void Session::turn_out_to_be_self() {
  dial_.reset();
  state_ = State::kIdle;
}

void Session::begin_ended(Status cause) {
  cause_ = cause;
  state_ = cause.ok() ? State::kDeparted : State::kDead;
}

void Session::on_gave_up(Status cause) {
  if (state_ == State::kResuming) return cut(cause);
  if (observer_ != nullptr) return fail_to_connect(cause, {});
  dial_.reset();
  state_ = State::kIdle;
  wanted_ = false;
  on_unreachable(cause);
}

Status Session::take_link(Carrier& carrier, const Terms& theirs) {
  return take_link(carrier.kind(), theirs, [&](LinkSink& sink) { return carrier.into_link(sink); });
}

// Frames pass from us through the log, if there is one, and the check, if there is one, to the link.
Status Session::take_link(LinkKind kind, const Terms& theirs, const OpenLink& open) {
  const bool checks = caller_.params.integrity || theirs.has(Terms::kIntegrity);
  std::unique_ptr<ResumableLink> new_log;
  if (resumable_ == nullptr && (kind != LinkKind::kShm || theirs.has(Terms::kResumable)))
    new_log = std::make_unique<ResumableLink>(reactor(), *this, caller_.params.replay_bytes, checks);
  ResumableLink* const log = new_log ? new_log.get() : resumable_;
  LinkSink& sink = log != nullptr ? static_cast<LinkSink&>(*log) : *this;
  auto check = checks ? std::make_unique<CheckedLink>(sink) : nullptr;

  auto link = open(check ? *check : sink);
  if (!link.ok()) return link.status();
  if (check) {
    check->lay_over(std::move(*link));
    *link = std::move(check);
  }
  if (log != nullptr) log->resume(std::move(*link), theirs.accepted);
  if (resumable_ == nullptr) link_ = new_log ? std::move(new_log) : std::move(*link);
  resumable_ = log;
  epoch_ = theirs.epoch;
  checks_integrity_ = checks;
  their_terms_ = theirs;
  calls_crossed_ = 0;
  dial_.reset();
  return {};
}

void Session::begin_using_link() {
  const bool is_again = std::exchange(state_, State::kConnected) == State::kResuming;
  established_ = link_.get();
  if (logs_info())
    log_info("%s is reached %sover %s", address_.where().c_str(), is_again ? "again " : "",
             explain_link().c_str());
  look_for_better_link();
  is_again ? resume() : on_connected(their_terms_.credit);
}

std::string Session::explain_link() const {
  return explain_choice(link_->limits().kind, caller_, their_terms_, passed_over_);
}

void Session::leave(Bytes goodbye) {
  if (!has_link()) return cut();
  if (!ending_ && !std::exchange(is_leaving_, true)) link_->close(goodbye);
}

void Session::cut(Status cause) {
  if (has_ended()) return;
  if (!ending_) ending_ = cause;
  has_link() ? link_->abort() : end(*ending_);
}

void Session::on_closed(Status status) {
  established_ = nullptr;
  scout_.reset();
  if (ending_) return end(*ending_);
  if (is_leaving_ &&
      (status.ok() || status.error() == FI_ECANCELED || state_ == State::kAnswered || resumable_ == nullptr))
    return end({});
  if (state_ != State::kAnswered)
    return resumable_ != nullptr && status.error() != EPROTO ? interrupt(status) : end(status);
  link_.reset();
  resumable_ = nullptr;
  state_ = State::kIdle;
  const std::unique_ptr<Call> call = std::move(next_call_);
  if (!(call && accept_call(*call)) && wanted_) connect();
}

void Session::end(Status cause) {
  cause_ = cause;
  state_ = cause.ok() ? State::kDeparted : State::kDead;
  link_.reset();
  resumable_ = nullptr;
  dial_.reset();
  next_call_.reset();
  connect_to_self_.cancel();
  outage_over_.cancel();
  if (!cause.ok()) log_info("%s is lost: %s", address_.where().c_str(), cause.text());
  on_ended();
  if (observer_ != nullptr) observer_->on_shut_down();
}

}  // namespace tether
