// Decides when one peer is dead, and when to stop waiting for it.
#include "session/failure_detector.hpp"

#include <algorithm>

namespace tether {

using namespace std::chrono_literals;

// An address that the peer has only called from may not lead back to it. This leaves time for its own call,
// and still finds a death within two seconds.
constexpr Duration kGraceForCallers = 400ms;
// A shortage of descriptors or memory that lasts this long is a limit, which the user must hear of.
constexpr Duration kExhaustionPatience = 1s;
// For a new link that would carry nothing but the goodbye.
constexpr Duration kGoodbyePatience = 1s;
constexpr Duration kLongWait = 30s;
// A link that falls silent sooner than this has carried little but its handshake.
constexpr Duration kShortLife = 10s;
// It takes this many to use up a deadline, since one may be a reset on the way to a peer that is stopped.
constexpr int kFewestUnansweredCalls = 5;
constexpr uint32_t kUnpacedLinks = 8;
constexpr Duration kPauseStep = 10ms;
constexpr Duration kLongestPause = 250ms;

void FailureDetector::on_first_dial(size_t candidates, bool was_there) {
  reviewed_at_ = now();
  waited_ = {};
  begin_search(was_there || has_met_peer_ ? candidates : 0);
}

void FailureDetector::begin_search(size_t candidates) {
  exhausted_for_.reset();
  is_limit_lasting_ = is_shunned_ = false;
  held_for_ = {};
  candidates_ = candidates;
  refusing_.clear();
  refused_since_ = kNever;
}

void FailureDetector::on_link_lost(const LostLink& link, size_t candidates) {
  const auto is_stuck = [](const Transit& before, const Transit& after) {
    return before.is_pending && after.is_pending && before.progress == after.progress;
  };
  const bool was_fruitless =
      lost_ && !std::ranges::equal(lost_->transits, link.transits, std::not_fn(is_stuck));
  const Duration elapsed = running_time();
  waited_ = was_fruitless ? waited_ + elapsed : 0s;
  was_awaited_ = was_awaited_ && was_fruitless;
  has_reported_wait_ = has_reported_wait_ && was_fruitless;
  fruitless_links_ = was_fruitless ? fruitless_links_ + 1 : 0;
  const bool fell_silent_soon = link.cause.error() == FI_ETIMEDOUT && now() - linked_at_ < kShortLife;
  short_silent_links_ = fell_silent_soon ? short_silent_links_ + 1 : 0;
  if (closing_for_) *closing_for_ += elapsed;
  lost_ = link;
  lost_at_ = now();
  lost_for_ = {};
  begin_search(candidates);
}

bool FailureDetector::on_call_failed(const Ip& ip, Status cause, bool has_found_nobody) {
  // A listener that is crowded is there, and only busy.
  if (cause.error() == FI_EAGAIN || cause.error() == ETOOMANYREFS) waited_ = {};
  const bool meets_a_limit = cause.is_exhaustion() && !lost_;
  if (meets_a_limit && !exhausted_for_) exhausted_for_ = 0s;
  const bool was_lasting = std::exchange(
      is_limit_lasting_, is_limit_lasting_ || (meets_a_limit && *exhausted_for_ >= kExhaustionPatience));
  note_refusal(ip, has_found_nobody);
  return is_limit_lasting_ != was_lasting || is_proven_dead();
}

bool FailureDetector::on_call_unanswered() {
  waited_ += std::min(std::exchange(held_for_, {}), deadline() / kFewestUnansweredCalls);
  return is_shunned_ = waited_ >= deadline();
}

void FailureDetector::note_refusal(const Ip& ip, bool has_found_nobody) {
  if (candidates_ == 0 || whereabouts_.home.value_or(ip) != ip) return;
  refusing_.erase(std::ranges::remove(refusing_, ip).begin(), refusing_.end());
  if (has_found_nobody && refusing_.size() < kMostCandidates) refusing_.push_back(ip);
  const size_t needed = whereabouts_.home ? 1 : candidates_;
  refused_since_ = refusing_.size() < needed ? kNever : std::min(refused_since_, now());
}

// Behind a NAT the peer's addresses may belong to other hosts here.
bool FailureDetector::is_proven_dead() const {
  if (!is_refused()) return false;
  if ((!lost_ && !has_met_peer_) || whereabouts_.has_answered_at_home) return true;
  // When two endpoints close at once, refusals are the rule.
  const Duration grace = closing_for_ ? 0s : std::min(kGraceForCallers, params_.timeout / 2);
  return !whereabouts_.is_behind_nat && now() - refused_since_ >= grace;
}

bool FailureDetector::was_just_reset() const {
  return lost_ && lost_->cause.error() == FI_ECONNRESET && now() - lost_at_ < 2 * kGraceForCallers;
}

void FailureDetector::on_closing() {
  closing_for_ = 0s;
  reviewed_at_ = now();
}

// A reset ends a plain TCP connection. So a peer that we cannot call back gets only the short timeout after
// one.
Duration FailureDetector::deadline() const {
  if (!lost_) return params_.connect_timeout;
  const bool cannot_call = !whereabouts_.takes_calls || (whereabouts_.is_behind_nat && is_refused());
  return cannot_call && lost_->cause.error() == FI_ECONNRESET ? params_.connect_timeout : params_.timeout;
}

Duration FailureDetector::period() const {
  return std::min<Duration>(deadline() / 16, closing_for_ || exhausted_for_ ? 25ms : 1s);
}

Duration FailureDetector::pause() const {
  return std::min(kPauseStep * (std::max(fruitless_links_, kUnpacedLinks) - kUnpacedLinks), kLongestPause);
}

// A review that comes late finds that the process was suspended or did not poll, and that time does not
// count.
Duration FailureDetector::running_time() {
  const Time time = now();
  return std::min(time - std::exchange(reviewed_at_, time), 2 * period());
}

FailureDetector::Finding FailureDetector::review(const Situation& situation) {
  const Duration elapsed = running_time();
  if (!situation.has_link) {
    if (is_proven_dead()) return Finding::kDead;
    lost_for_ += elapsed;
    if (exhausted_for_) *exhausted_for_ += elapsed;
    // Somebody has asked for a first link, and a server waits for the end of each of its connections.
    const bool is_awaited = situation.is_awaited || !lost_ || !whereabouts_.takes_calls;
    if (!is_awaited) waited_ = held_for_ = {};
    if (std::exchange(was_awaited_, is_awaited) && is_awaited)
      (situation.is_heard ? held_for_ : waited_) += elapsed;
    const bool is_worth_waiting = !std::exchange(is_shunned_, false) && situation.is_heard;
    if ((is_limit_lasting_ || waited_ >= deadline()) && !is_worth_waiting &&
        (situation.has_tried_all || fruitless_links_ > 0))
      return Finding::kOutOfReach;
    if (situation.is_heard && held_for_ >= std::min(kLongWait, deadline()) &&
        !std::exchange(has_reported_wait_, true))
      return Finding::kLongHold;
  }
  return closing_for_ ? review_closing(situation, elapsed) : note_wait(waited_);
}

FailureDetector::Finding FailureDetector::review_closing(const Situation& situation, Duration elapsed) {
  *closing_for_ = situation.unfinished < least_unfinished_ ? 0s : *closing_for_ + elapsed;
  least_unfinished_ = std::min(least_unfinished_, situation.unfinished);
  const bool is_over = *closing_for_ >= params_.timeout ||
                       (!situation.has_link && lost_ && is_done_waiting_for_link(situation));
  return is_over ? Finding::kOutOfTimeToClose : note_wait(*closing_for_);
}

// These are the reasons for closing to end before its deadline.
bool FailureDetector::is_done_waiting_for_link(const Situation& situation) const {
  if (!situation.is_owed && situation.has_said_goodbye) return true;
  const int cause = lost_->cause.error();
  if (!whereabouts_.takes_calls) {
    // The client has most likely gone.
    if (cause == FI_ECONNRESET) return lost_for_ >= kGraceForCallers;
    // So it may have on RDMA, which has no reset. FI_ECANCELED: the goodbye was stuck behind unread bulk.
    if (cause == FI_ECANCELED || (situation.is_owed && lost_->kind == LinkKind::kVerbs))
      return lost_for_ >= params_.connect_timeout;
  }
  const Duration patience = situation.is_heard ? params_.connect_timeout : kGoodbyePatience;
  return !situation.is_owed && std::min(*closing_for_, lost_for_) >= patience;
}

FailureDetector::Finding FailureDetector::note_wait(Duration waited) {
  return waited >= kLongWait && !std::exchange(has_reported_wait_, true) ? Finding::kLongWait
                                                                         : Finding::kNone;
}

}  // namespace tether
