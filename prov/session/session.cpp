// How a session comes by a link.
#include "session/session.hpp"

#include <tuple>

#include "base/log.hpp"
#include "session/checked_link.hpp"
#include "session/connection_manager.hpp"
#include "session/link_reasons.hpp"

namespace tether {

Session::Session(ConnectionManager& manager, Address address)
    : manager_(manager), caller_(manager.caller()), address_(std::move(address)) {}

Terms Session::terms(uint32_t epoch) const {
  const int features = (caller_.params.integrity ? Terms::kIntegrity : 0) |
                       (caller_.params.key ? Terms::kKeyed : 0) |
                       (resumable_ != nullptr ? Terms::kResumable : 0) |
                       (caller_.transports[LinkKind::kVerbs] != nullptr ? Terms::kVerbs : 0);
  return {.features = static_cast<uint16_t>(features),
          .generation = generation_,
          .epoch = epoch,
          .accepted = resumable_ != nullptr ? resumable_->accepted() : 0,
          .credit = caller_.credit};
}

// The count in it stays true, since a dial lasts only while there is no link.
Hello Session::request(Purpose purpose) const {
  Hello hello{.purpose = purpose, .sender = caller_.address, .terms = terms(epoch_after(epoch_))};
  if (calls_to_say_goodbye()) {
    hello.terms.features |= Terms::kGoodbye;
    hello.terms.accepted =
        resumable_->acknowledged() + (log_is_delivered_ ? resumable_->unacknowledged() : 0);
    hello.data.assign(last_frame_.begin(), last_frame_.end());
  }
  return hello;
}

void Session::connect() {
  wanted_ = true;
  if (state_ != State::kIdle) return;
  state_ = State::kDialling;
  detector_.on_first_dial(address_.ips.size(), absence_.has_value());
  dial();
}

// Without memory there is no dial, and the next review tries again.
void Session::dial() {
  connector_.reset();
  review_in(detector_.period());
  const Duration pause = detector_.pause();
  if (is_with_self())
    return pause > Duration{} ? loop().at(now() + pause, connect_to_self_) : loop().soon(connect_to_self_);
  if (!detector_.whereabouts().takes_calls) return;
  const bool is_first_link = state_ != State::kResuming;
  try {
    connector_ = std::make_unique<Connector>(caller_, is_first_link ? address_ : way_back_,
                                             Errand{request(Purpose::kSession), is_first_link, pause},
                                             static_cast<ConnectorSink&>(*this));
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(Status(FI_ENOMEM), "call a peer");
  }
}

void Session::take_over_from(const Session& earlier) {
  absence_ = Status(earlier.cause_.ok() ? FI_ESHUTDOWN : FI_ECONNRESET);
  const std::optional<Ip>& home = earlier.detector_.whereabouts().home;
  if (std::ranges::count(address_.ips, home) > 0) detector_.whereabouts().home = home;
}

void Session::expect_at(const Ip& ip) {
  if (state_ >= State::kConnected || std::ranges::count(address_.ips, ip) == 0) return;
  detector_.on_hello(address_.ips.size());
  detector_.whereabouts().home = ip;
}

void Session::connect_to_self() {
  Status status;
  for (const LinkKind kind : kLinkKinds) {
    Transport* const transport = caller_.transports[kind];
    if (transport == nullptr) continue;
    status = take_link(kind, terms(epoch_after(epoch_)),
                       [&](LinkSink& sink) { return transport->link_to_self(sink); });
    if (status.ok()) return begin_using_link();
  }
  if (state_ == State::kResuming) return;
  // The next review tries again.
  if (status.is_out_of_memory()) return void(detector_.on_call_failed(address_.ips.front(), status, false));
  warn("is this endpoint itself, and cannot be reached: %s", status.text());
  stop_dialling(status);
}

void Session::on_answer(const Hello& answer, Carrier& carrier, Ip ip) {
  detector_.on_answer(ip);
  try {
    take_answer(answer, carrier, ip);
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(Status(FI_ENOMEM), "connect to a peer");  // the dial goes on, as after a hang-up
  }
}

void Session::take_answer(const Hello& answer, Carrier& carrier, const Ip& ip) {
  const bool is_resuming = state_ == State::kResuming;
  const LinkFailures failures = passed_over_ = connector_->failures();
  if (observer_ != nullptr && !is_resuming) return on_connection_answer(answer, carrier, ip);
  const Terms asked = connector_->terms();
  if (asked.has(Terms::kGoodbye)) return cut();
  Session& owner = is_resuming ? *this : manager_.identify(*this, answer.sender);
  if (!is_resuming) owner.detector_.on_hello(owner.address_.ips.size());
  // What our hello said is true of another session only if that has had no link either.
  if (&owner != this && (owner.epoch_ != 0 || owner.has_ended())) return;
  if (asked.generation != owner.generation_) return owner.dial();
  if (answer.verdict == Verdict::kDuplicate) return owner.detector_.on_put_off();
  if (answer.verdict != Verdict::kAccepted) return owner.on_turned_down(answer);
  if (answer.terms.epoch <= owner.epoch_) return;
  if (resumable_ != nullptr ? !resumable_->can_resume_from(answer.terms.accepted)
                            : answer.terms.accepted != 0)
    return owner.lose(Loss::kAbandoned);
  const std::optional<Ip> reached = carrier.has_reached_ip() ? ip : carrier.remote_ip();
  // If this fails, the dial goes on, and the peer takes the hang-up for a call that never was.
  if (!owner.take_link(carrier, answer.terms).ok()) return;
  owner.passed_over_ = failures;
  owner.note_way_back(answer.sender, reached, carrier.has_reached_ip());
  owner.begin_using_link();
}

void Session::on_turned_down(const Hello& answer) {
  const bool has_given_up = is_later(answer.terms.generation, generation_);
  // Otherwise a peer ends a session that never began only by closing.
  if (state_ != State::kResuming && !has_given_up) return cut();
  if (state_ == State::kResuming) return lose(Loss::kAbandoned);
  // The peer has given up on a session that never began here, or that we no longer remember.
  generation_ = answer.terms.generation;
  epoch_ = 0;
  connector_.reset();
}

void Session::on_call_failed(const Attempt& attempt) {
  // Where shared memory is the only link, its refusal is all that can show that a known listener has gone.
  const bool is_local =
      caller_.transports[LinkKind::kTcp] == nullptr && caller_.transports[LinkKind::kVerbs] == nullptr;
  const bool has_found_nobody = attempt.has_found_nobody() || (absence_ && is_local && !attempt.refusal() &&
                                                               attempt.cause().error() == FI_ECONNREFUSED);
  if (detector_.on_call_failed(attempt.location().ip, attempt.cause(), has_found_nobody)) review_soon();
}

void Session::on_hopeless() { give_up_dialling(); }

// From here on it calls that one endpoint, so it must be able to end if another has taken the host and port.
void Session::learn_id(EndpointId id) {
  if (std::exchange(address_.id, id) == kUnknownId) detector_.on_hello(address_.ips.size());
}

void Session::merge_into(Session& owner) {
  connector_.reset();
  state_ = State::kDeparted;
  on_merged(owner);
}

void Session::turn_out_to_be_self() {
  connector_.reset();
  state_ = State::kIdle;
}

void Session::begin_ended(Status cause, uint16_t generation) {
  generation_ = generation;
  cause_ = cause;
  state_ = cause.ok() ? State::kDeparted : State::kDead;
}

void Session::stop_dialling(Status cause) {
  if (observer_ != nullptr) return fail_to_connect(cause, {});
  connector_.reset();
  state_ = State::kIdle;
  wanted_ = false;
  on_unreachable(cause);
}

Status Session::take_link(Carrier& carrier, const Terms& theirs) {
  return take_link(carrier.kind(), theirs, [&](LinkSink& sink) { return carrier.into_link(sink); });
}

// Frames pass from us through the log, if there is one, and the check, if there is one, to the link.
Status Session::take_link(LinkKind kind, const Terms& theirs, const OpenLink& open) try {
  const bool checks = caller_.params.integrity || theirs.has(Terms::kIntegrity);
  way_back_.ips.reserve(FailureDetector::kMostCandidates + 1);
  std::unique_ptr<ResumableLink> new_log;
  if (resumable_ == nullptr && (kind != LinkKind::kShm || theirs.has(Terms::kResumable)))
    new_log = std::make_unique<ResumableLink>(loop(), *this, caller_.params.replay_bytes, checks);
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
  connector_.reset();
  return {};
} catch (const std::bad_alloc&) {
  return Status(FI_ENOMEM);
}

void Session::begin_using_link() {
  const bool is_again = std::exchange(state_, State::kConnected) == State::kResuming;
  established_ = link_.get();
  absence_.reset();
  log_is_delivered_ = false;
  detector_.on_link();
  if (link_->limits().kind == LinkKind::kShm) caller_.latest_local_link = now();
  if (last_frame_.empty()) review_.cancel();
  try {
    if (logs_info())
      log_info("%s is reached %sover %s", address_.where().c_str(), is_again ? "again " : "",
               explain_link().c_str());
    warn_of_fallback();
    look_for_better_link();
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(Status(FI_ENOMEM), "look for a better link");
  }
  // take_link() has begun the replay already.
  is_again ? on_resumed(resumable_->unacknowledged()) : on_connected(their_terms_.credit);
}

// A peer on another host, or of another user, is no cause for a warning.
void Session::warn_of_fallback() const {
  const Status failure = passed_over_[LinkKind::kShm];
  if (failure.ok() || failure.error() == FI_ECONNREFUSED || failure.error() == FI_EACCES ||
      std::exchange(caller_.has_warned_of_fallback, true))
    return;
  log_new_warning(
      "%s is on this host, and is reached over %s, which is slower: shared memory failed here or there (%s); "
      "check `ulimit -n`, `-f`, `-l` and `-v`",
      address_.where().c_str(), name_of(link_->limits().kind), failure.text());
}

std::string Session::explain_link() const {
  return explain_choice(link_->limits().kind, caller_, their_terms_, passed_over_);
}

void Session::on_closed(Status status) {
  established_ = nullptr;
  probe_.reset();
  if (resumable_ == nullptr) link_.reset();
  if (ending_) return end(*ending_);
  if (farewell_) return take_farewell();
  if (std::exchange(is_leaving_, false)) {
    log_is_delivered_ = status.error() == FI_ECANCELED;
    const bool owes_goodbye = says_goodbye() && !is_with_self();
    if (status.ok() || (log_is_delivered_ && !owes_goodbye) || state_ == State::kAnswered ||
        resumable_ == nullptr)
      return end({});
  }
  if (state_ != State::kAnswered) {
    if (resumable_ != nullptr && status.error() != EPROTO) return interrupt(status);
    if (status.error() == FI_ECONNRESET) return lose(Loss::kDeath);
    warn("is cut off: %s", status.text());
    return end(status);
  }
  link_.reset();
  resumable_ = nullptr;
  state_ = State::kIdle;
  // A first dial goes only where the program has said, so only a refusal there can show a death.
  FailureDetector::Whereabouts& peer = detector_.whereabouts();
  if (std::ranges::count(address_.ips, peer.home) == 0) peer.home.reset();
  const std::unique_ptr<ConnectionRequest> call = std::move(next_call_);
  if (!(call && accept_call(*call)) && wanted_) connect();
}

}  // namespace tether
