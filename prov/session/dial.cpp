// Calls a peer's candidate addresses, best link first, until one answers.
//
// A round tries every candidate. The next one starts when the last has failed or has been silent for a
// while, so an address that leads nowhere costs no hang. Rounds repeat with back-off until the timeout.
#include "session/dial.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

constexpr Duration kStagger = 250ms;
// A listener that has our hello is most likely the peer, and busy; each further call costs both a descriptor.
constexpr Duration kStaggerAfterHello = 2s;
// Of one endpoint, so that many busy peers do not cost a descriptor for each of their addresses.
constexpr size_t kMostSpareCalls = 64;
constexpr Duration kFirstBackoff = 200us;
constexpr Duration kLongestBackoff = 250ms;
// A shortage of descriptors or memory that lasts this long is a limit, which the user must hear of.
constexpr Duration kExhaustionPatience = 1s;

// Of two failures, the one that says more is reported.
int telling_of(Status cause) {
  if (cause.error() == FI_EPERM) return 3;
  if (cause.is_exhaustion()) return 2;
  return cause.error() == FI_ECONNREFUSED ? 1 : 0;
}

}  // namespace

Dial::Dial(const Caller& caller, const Address& callee, Errand errand, DialSink& sink)
    : caller_(caller), callee_(callee), errand_(std::move(errand)), sink_(sink), backoff_(kFirstBackoff) {
  errand_.delay > 0s ? wake_at(now() + errand_.delay) : start_next_candidate();
}

bool Dial::awaits_answer() const { return std::ranges::any_of(attempts_, &Attempt::awaits_answer); }

bool Dial::is_heard() const { return std::ranges::any_of(attempts_, &Attempt::is_heard); }

void Dial::start_round() {
  // One more round follows the deadline, since this process may have slept through all of the time.
  last_round_ = now() >= errand_.deadline;
  next_candidate_ = 0;
  start_next_candidate();
}

void Dial::start_next_candidate() {
  const bool is_spare = is_heard();
  if (is_spare && caller_.spare_calls >= kMostSpareCalls) {
    extend_deadline();
    return wake_at(now() + kStaggerAfterHello);
  }
  while (next_candidate_ < callee_.ips.size()) {
    const Location location{callee_.ips[next_candidate_++], callee_.port};
    const bool is_being_tried = std::ranges::count(attempts_, location, &Attempt::location) > 0;
    if (is_being_tried) continue;
    const Destination destination{location, callee_.id, callee_.welcome, errand_.request.purpose,
                                  !errand_.obituary};
    if (attempts_.emplace_back(caller_, destination, *this, is_spare).try_next_link())
      return wake_at(now() + kStagger);
    note_failure(attempts_.back());
    attempts_.pop_back();
  }
  attempts_.empty() ? end_round() : wake_at(now() + kStagger);
}

void Dial::end_round() {
  wake_at(last_round_ || is_hopeless() ? now() : std::min(now() + backoff_, errand_.deadline));
  backoff_ = std::min(backoff_ * 2, kLongestBackoff);
}

void Dial::wake_at(Time time) { caller_.reactor.at(is_peer_dead_ ? now() : time, timer_); }

bool Dial::is_hopeless() const {
  // A connection is tried again only where its request cannot have been seen.
  const bool is_unseen =
      cause_.error() == FI_EAGAIN || (cause_.error() == FI_ETIMEDOUT && hello_time_ == Time{});
  return attempts_.empty() && (refusal_ != nullptr || (is_single() && !is_unseen));
}

void Dial::on_timer() {
  if (is_peer_dead_) return give_up();
  if (is_single() && awaits_answer()) return;
  if (next_candidate_ < callee_.ips.size()) return start_next_candidate();
  if (is_heard()) {
    extend_deadline();
  } else if (last_round_ || is_hopeless()) {
    return give_up();
  }
  start_round();
}

// A peer that holds our hello is only busy, and time spent waiting for it does not count.
void Dial::extend_deadline() {
  errand_.deadline = now() + caller_.params.timeout;
  last_round_ = false;
}

Hello Dial::make_request(Attempt& attempt) {
  if (is_single()) attempts_.remove_if([&](const Attempt& other) { return &other != &attempt; });
  wake_at(now() + kStaggerAfterHello);
  hello_time_ = now();
  errand_.request.callee = callee_.id;
  return errand_.request;
}

void Dial::on_answer(Attempt& attempt, const Hello& answer, std::unique_ptr<Carrier> carrier) {
  const Ip ip = attempt.location().ip;
  // The peer has had a link that we never got, and takes only a later one.
  errand_.request.terms.epoch = std::max(errand_.request.terms.epoch, epoch_after(answer.terms.epoch));
  if (errand_.obituary) errand_.obituary->note(ip, false);
  // The peer is there, so its other candidates need not be tried in this round.
  next_candidate_ = callee_.ips.size();
  cause_ = Status(FI_EALREADY);
  refusal_ = nullptr;
  failures_ = attempt.failures();
  // It was busy for as long as it took to answer, even if this process slept through that.
  errand_.deadline += now() - hello_time_;
  last_round_ = last_round_ && now() >= errand_.deadline;
  // After a sleep through all of the time, one crossed call must not be the end of a peer that is there.
  if (now() >= errand_.deadline && !std::exchange(was_reprieved_, true)) extend_deadline();
  drop(attempt);
  sink_.on_answer(answer, *carrier, ip);
}

void Dial::on_failed(Attempt& attempt) {
  note_failure(attempt);
  drop(attempt);
}

void Dial::note_failure(const Attempt& attempt) {
  const Status cause = attempt.cause();
  if (is_single() || telling_of(cause) >= telling_of(cause_)) cause_ = cause;
  if (cause.error() == FI_EAGAIN) extend_deadline();
  if (errand_.obituary) {
    is_peer_dead_ =
        is_peer_dead_ || errand_.obituary->note(attempt.location().ip, cause.error() == FI_ECONNREFUSED);
    return;
  }
  if (attempt.refusal() != nullptr) refusal_ = attempt.refusal();
  if (cause.is_exhaustion()) errand_.deadline = std::min(errand_.deadline, now() + kExhaustionPatience);
}

void Dial::drop(Attempt& attempt) {
  attempts_.remove_if([&](const Attempt& other) { return &other == &attempt; });
  start_next_candidate();
}

void Dial::give_up() {
  if (errand_.obituary) return sink_.on_gave_up(Status(is_peer_dead_ ? FI_ECONNRESET : FI_ETIMEDOUT));
  const std::string where = callee_.where();
  if (refusal_ != nullptr) {
    log_warning("cannot reach %s: %s", where.c_str(), refusal_);
  } else if (!warn_if_exhausted(cause_, ("reach " + where + ", because of a limit here or there").c_str()) &&
             !is_single()) {
    log_warning(
        "cannot reach %s within FI_TETHER_TIMEOUT: %s; check that it runs, and that no firewall is in the "
        "way (tether-doctor --listen)",
        where.c_str(), cause_.text());
  }
  sink_.on_gave_up(cause_);
}

}  // namespace tether
