// How a session ends: by closing, by the peer's goodbye, or on the failure detector's word; and what the user
// hears.
#include <cstdarg>
#include <cstdio>

#include "base/log.hpp"
#include "session/session.hpp"

namespace tether {
namespace {

double in_seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

// The peer is the subject of the sentence. Without memory for its address, the rest is still said.
void Session::warn(const char* format, ...) const {
  std::array<char, 512> predicate;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(predicate.data(), predicate.size(), format, arguments);
  va_end(arguments);
  try {
    log_warning("%s %s", address_.where().c_str(), predicate.data());
  } catch (const std::bad_alloc&) {
    log_warning("a peer %s", predicate.data());
  }
}

void Session::review_soon() {
  review_.cancel();
  loop().soon(review_);
}

bool Session::is_owed() const {
  return unsent() > 0 || (resumable_ != nullptr && !log_is_delivered_ && resumable_->holds_news());
}

FailureDetector::Situation Session::situation() {
  const bool owes = is_owed();
  // A listener believes a goodbye in a keyed call only once it has polled, and we have answered its
  // challenge.
  const bool is_goodbye_out =
      awaits_answer() && connector_->terms().has(Terms::kGoodbye) && !caller_.params.key;
  return {.has_link = has_link(),
          .is_awaited = owes || is_awaited(),
          .is_heard = connector_ && connector_->is_heard(),
          .has_tried_all = !connector_ || connector_->has_tried_all(),
          .unfinished = unsent() + (resumable_ != nullptr ? resumable_->unacknowledged() : 0),
          .is_owed = owes,
          .has_said_goodbye = !says_goodbye() || is_goodbye_out};
}

void Session::review() {
  const bool seeks_link = state_ == State::kDialling || state_ == State::kResuming;
  if (has_ended() || state_ == State::kIdle || (!seeks_link && last_frame_.empty())) return;
  review_in(detector_.period());
  using enum FailureDetector::Finding;
  switch (detector_.review(situation())) {
    case kDead:
      if (state_ == State::kResuming || detector_.has_met_peer()) return lose(Loss::kDeath);
      if (unsent() > 0)
        warn("has gone, and nobody listens there now; what was sent to it since then is lost");
      return stop_dialling(*absence_);
    case kOutOfReach:
      return state_ == State::kResuming ? lose(Loss::kOutage) : give_up_dialling();
    case kOutOfTimeToClose:
      return give_up_closing();
    case kLongWait:
      warn("%s, and is waited for up to FI_TETHER_TIMEOUT (%g s)",
           last_frame_.empty() ? "is out of reach"
                               : "has yet to take the last messages of an endpoint that is closing",
           in_seconds(caller_.params.timeout));
      break;
    case kNone:
      break;
  }
  if (seeks_link && !connector_ && !next_call_ && !connect_to_self_.pending()) dial();
}

void Session::give_up_dialling() {
  const Status cause = connector_ ? connector_->cause() : Status(FI_ENOMEM);
  try {
    const std::string where = address_.where();
    if (connector_ && connector_->refusal()) {
      log_warning("cannot reach %s: %s", where.c_str(), connector_->refusal()->text().c_str());
    } else if (cause.error() == FI_ENOSPC) {
      log_warning(
          "cannot reach %s: it takes no new peer until it has received the messages of earlier ones; have it "
          "receive sooner, or raise its FI_TETHER_UNEXPECTED_MESSAGES and FI_TETHER_UNEXPECTED_BYTES",
          where.c_str());
    } else if (!warn_if_exhausted(cause, ("reach " + where + ", because of a limit here or there").c_str()) &&
               observer_ == nullptr && is_awaited()) {
      log_warning(
          "cannot reach %s within FI_TETHER_TIMEOUT: %s; check that it runs, and that no firewall is in the "
          "way (tether-doctor --listen)",
          where.c_str(), cause.text());
    }
  } catch (const std::bad_alloc&) {
    warn("cannot be reached: %s", cause.text());
  }
  stop_dialling(cause);
}

void Session::begin_closing(Bytes last_frame) {
  last_frame_.assign(last_frame.begin(), last_frame.end());
  detector_.on_closing();
  if (calls_to_say_goodbye()) dial();
  review_soon();
}

void Session::leave() {
  if (!has_link()) return cut();
  if (!ending_ && !std::exchange(is_leaving_, true)) link_->close({last_frame_.data(), last_frame_.size()});
}

void Session::give_up_closing() {
  if (is_owed()) {
    warn(
        "has not taken the last messages of an endpoint that is closing, and closing gave up: %zu that were "
        "queued are lost, and any that its link held; have it receive them first, or raise FI_TETHER_TIMEOUT",
        unsent());
  }
  cut();
}

// A goodbye counts only behind all that it follows.
void Session::take_farewell() {
  const uint64_t accepted = resumable_ != nullptr ? resumable_->accepted() : 0;
  if (accepted < farewell_->logged_frames) return lose(Loss::kDeath);
  if (state_ >= State::kConnected) on_frame(bytes_of(farewell_->frame));
  cut();
}

// A peer may well exit without closing, so its death is news only to a program that depends on it.
void Session::lose(Loss loss) {
  loss_ = loss;
  const bool is_closing = !last_frame_.empty();
  if (is_owed() || (!is_closing && (loss != Loss::kDeath || is_awaited() || lacks_damaged_frame())))
    report_loss();
  cut(Status(loss == Loss::kOutage ? FI_ETIMEDOUT : FI_ECONNRESET));
}

void Session::report_loss() const {
  const char* const consequence = is_owed() ? "its operations fail, and completed sends to it may be lost"
                                  : lacks_damaged_frame()
                                      ? "its operations fail, and what came damaged from it is lost"
                                      : "its operations fail";
  const char* const hint = detector_.suspects_mtu() ? "; check the MTU of the path" : "";
  switch (std::exchange(loss_, Loss::kReported)) {
    case Loss::kDeath:
      return warn("has died, or has exited without closing its endpoint; %s", consequence);
    case Loss::kAbandoned:
      return warn(
          "has given up on this endpoint, as it does after an outage that outlasts its FI_TETHER_TIMEOUT; "
          "%s%s",
          consequence, hint);
    case Loss::kOutage:
      return warn(
          "is given up on, since nothing has got through for FI_TETHER_TIMEOUT (%g s; %s); %s%s",
          in_seconds(detector_.deadline()),
          connector_ ? connector_->cause().text() : "its link keeps breaking or it does not call back",
          consequence, hint);
    case Loss::kReported:
      return;
  }
}

void Session::cut(Status cause) {
  if (has_ended()) return;
  if (!ending_) ending_ = cause;
  has_link() ? link_->abort() : end(*ending_);
}

void Session::run_out_of_memory() {
  if (has_ended() || ending_) return;
  warn(
      "is cut off, since this process is out of memory; its operations fail, and completed sends in both "
      "directions may be lost; check `ulimit -v` and the memory limit of the job");
  cut(Status(FI_ENOMEM));
}

void Session::end(Status cause) {
  cause_ = cause;
  state_ = cause.ok() ? State::kDeparted : State::kDead;
  link_.reset();
  resumable_ = nullptr;
  connector_.reset();
  next_call_.reset();
  connect_to_self_.cancel();
  review_.cancel();
  on_ended();
  if (observer_ != nullptr) observer_->on_shut_down();
}

}  // namespace tether
