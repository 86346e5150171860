// Calls a peer's candidate addresses, best link first, until one answers or its owner loses patience.
//
// A round tries every candidate. The next one starts when the last has failed or has been silent for a
// while, so an address that leads nowhere costs no hang. Rounds repeat with back-off.
#include "session/connector.hpp"

#include <algorithm>

#include "base/cancellation.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

constexpr Duration kStagger = 250ms;
// A listener that has our hello is most likely the peer, and busy; each further call costs both a descriptor.
constexpr Duration kStaggerAfterHello = 2s;
// Of one endpoint, so that many busy peers do not cost a descriptor for each of their addresses.
constexpr size_t kMostSpareCalls = 64;
constexpr Duration kFirstBackoff = 200us;
// The pause between rounds grows to the first of these at once, and to the second in a long outage.
constexpr Duration kUsualBackoff = 250ms;
constexpr Duration kLongestBackoff = 2s;
// Descriptors stay in flight for longer only if their receivers are not polling.
constexpr Duration kShortagePatience = 5s;

// Of two failures, the one that says more is reported, for as long as it recurs.
int telling_of(Status cause) {
  if (cause.error() == FI_EPERM) return 5;
  if (cause.is_exhaustion() || cause.error() == FI_ENOSPC) return 4;
  if (cause.error() == FI_ECONNREFUSED) return 3;
  // The kernel takes longer to give up on a neighbour than a call waits, so some of those calls time out.
  if (cause.error() == FI_EHOSTUNREACH) return 2;
  // Many a peer has one address to which no route leads, beside the one that matters.
  return cause.error() == FI_ENETUNREACH ? 0 : 1;
}

}  // namespace

Connector::Connector(const Caller& caller, const Address& callee, Errand errand, ConnectorSink& sink)
    : caller_(caller), callee_(callee), errand_(std::move(errand)), sink_(sink), backoff_(kFirstBackoff) {
  errand_.delay > 0s ? wake_in(errand_.delay) : start_next_candidate();
}

bool Connector::awaits_answer() const { return std::ranges::any_of(attempts_, &Attempt::awaits_answer); }

bool Connector::is_heard() const { return std::ranges::any_of(attempts_, &Attempt::is_heard); }

// While other calls get through, the shortage is only a crowd that takes turns.
bool Connector::waits_for_shortage() const {
  return errand_.is_first_link && now() - std::max(start_, caller_.latest_local_link) < kShortagePatience;
}

void Connector::start_next_candidate() {
  const NoCancellation no_cancellation;
  const bool is_spare = is_heard();
  if (is_spare && caller_.spare_calls >= kMostSpareCalls) return wake_in(kStaggerAfterHello);
  while (next_candidate_ < callee_.ips.size()) {
    const std::optional<Destination> next = next_destination();
    const bool is_being_tried =
        next && std::ranges::any_of(attempts_, [&](const Attempt& attempt) {
          return attempt.location() == *next && attempt.destination().exit == next->exit;
        });
    if (next && !is_being_tried && call(*next, is_spare)) return wake_in(kStagger);
  }
  attempts_.empty() ? end_round() : wake_in(kStagger);
}

// A link-local address may lie behind any of our interfaces, so each is tried.
std::optional<Destination> Connector::next_destination() try {
  Destination destination{{callee_.ips[next_candidate_++], callee_.port},
                          callee_.id,
                          callee_.ud_address,
                          errand_.request.purpose,
                          errand_.is_first_link};
  Transport* const tcp = caller_.transports[LinkKind::kTcp];
  if (!destination.ip.is_v6_link_local() || tcp == nullptr) return destination;
  const std::vector<Exit> exits = tcp->exits();
  if (next_exit_ < exits.size()) destination.exit = exits[next_exit_];
  ++next_exit_ < exits.size() ? --next_candidate_ : next_exit_ = 0;
  return destination;
} catch (const std::bad_alloc&) {
  cause_ = Status(FI_ENOMEM);
  return std::nullopt;
}

// False if the call fails at once.
bool Connector::call(const Destination& destination, bool is_spare) {
  try {
    attempts_.emplace_back(caller_, destination, *this, is_spare);
  } catch (const std::bad_alloc&) {
    cause_ = Status(FI_ENOMEM);
    return false;
  }
  if (attempts_.back().try_next_link()) return true;
  note_failure(attempts_.back());
  attempts_.pop_back();
  return false;
}

void Connector::end_round() {
  wake_in(is_hopeless() ? 0s : backoff_);
  backoff_ = std::min(backoff_ * 2, std::clamp((now() - start_) / 16, kUsualBackoff, kLongestBackoff));
}

bool Connector::is_hopeless() const {
  // A connection is tried again only where its request cannot have been seen.
  const bool is_unseen = cause_.error() == FI_EAGAIN || cause_.error() == ETOOMANYREFS ||
                         (cause_.error() == FI_ETIMEDOUT && !has_sent_hello_);
  return errand_.is_first_link && attempts_.empty() &&
         ((refusal_ && refusal_->bars_every_link) || (is_single() && !is_unseen));
}

void Connector::on_timer() {
  if (is_single() && awaits_answer()) return;
  if (next_candidate_ == callee_.ips.size()) {
    if (is_hopeless()) return sink_.on_hopeless();
    ++rounds_;
    next_candidate_ = 0;
  }
  start_next_candidate();
}

Hello Connector::make_request(Attempt& attempt) {
  if (is_single()) attempts_.remove_if([&](const Attempt& other) { return &other != &attempt; });
  wake_in(kStaggerAfterHello);
  has_sent_hello_ = true;
  errand_.request.callee = callee_.id;
  return errand_.request;
}

void Connector::on_answer(Attempt& attempt, const Hello& answer, std::unique_ptr<Carrier> carrier) {
  const Ip ip = attempt.location().ip;
  // The peer has had a link that we never got, and takes only a later one.
  errand_.request.terms.epoch = std::max(errand_.request.terms.epoch, epoch_after(answer.terms.epoch));
  // The peer is there, so its other candidates need not be tried in this round.
  next_candidate_ = callee_.ips.size();
  cause_ = Status(FI_EALREADY);
  refusal_.reset();
  failures_ = attempt.failures();
  drop(attempt);
  sink_.on_answer(answer, *carrier, ip);
}

void Connector::on_failed(Attempt& attempt) {
  note_failure(attempt);
  drop(attempt);
}

void Connector::note_failure(const Attempt& attempt) {
  const bool is_first = cause_at_ == start_;
  const bool is_outdated = now() - cause_at_ > 2 * kLongestBackoff;
  if (is_single() || is_first || is_outdated || telling_of(attempt.cause()) >= telling_of(cause_)) {
    cause_ = attempt.cause();
    cause_at_ = now();
  }
  if (attempt.refusal()) refusal_ = attempt.refusal();
  sink_.on_call_failed(attempt);
}

void Connector::drop(Attempt& attempt) {
  attempts_.remove_if([&](const Attempt& other) { return &other == &attempt; });
  start_next_candidate();
}

}  // namespace tether
