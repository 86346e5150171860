// The choice of link: calls a peer's candidate addresses, best link first, until one answers.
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
constexpr Duration kFirstBackoff = 200us;
constexpr Duration kLongestBackoff = 250ms;

}  // namespace

Dial::Dial(const Caller& caller, const Address& callee, DialSink& sink)
    : caller_(caller),
      callee_(callee),
      sink_(sink),
      deadline_(now() + caller.timeout),
      backoff_(kFirstBackoff) {
  start_next_candidate();
}

bool Dial::awaits_answer() const { return std::ranges::any_of(attempts_, &Attempt::awaits_answer); }

void Dial::start_next_candidate() {
  while (next_candidate_ < callee_.ips.size()) {
    const Location location{callee_.ips[next_candidate_++], callee_.port};
    const bool is_being_tried = std::ranges::count(attempts_, location, &Attempt::location) > 0;
    if (is_being_tried) continue;
    if (attempts_.emplace_back(*this, location).try_next_link()) {
      return caller_.reactor.at(now() + kStagger, timer_);
    }
    attempts_.pop_back();
  }
  if (attempts_.empty()) return end_round();
  caller_.reactor.at(now() + kStagger, timer_);
}

void Dial::end_round() {
  caller_.reactor.at(last_round_ || is_hopeless() ? now() : std::min(now() + backoff_, deadline_), timer_);
  backoff_ = std::min(backoff_ * 2, kLongestBackoff);
}

bool Dial::is_hopeless() const {
  return attempts_.empty() && (refusal_ != nullptr || (is_single() && cause_.error() != FI_EAGAIN));
}

void Dial::on_timer() {
  if (is_single() && awaits_answer()) return;
  if (next_candidate_ < callee_.ips.size()) return start_next_candidate();
  // A peer that holds our hello is only busy, and time spent waiting for it does not count.
  if (awaits_answer()) {
    deadline_ = now() + caller_.timeout;
    last_round_ = false;
  } else if (last_round_ || is_hopeless()) {
    return give_up();
  }
  start_round();
}

void Dial::start_round() {
  // One more round follows the deadline, since this process may have slept through all of the time.
  last_round_ = now() >= deadline_;
  next_candidate_ = 0;
  start_next_candidate();
}

void Dial::drop(Attempt& attempt) {
  attempts_.remove_if([&](const Attempt& other) { return &other == &attempt; });
  start_next_candidate();
}

void Dial::give_up() {
  // A refusal says more than another candidate's lack of a route.
  const Status cause = was_refused_ ? Status(FI_ECONNREFUSED) : cause_;
  if (refusal_ != nullptr) {
    log_warning("cannot reach %s: %s", callee_.where().c_str(), refusal_);
  } else if (!is_single()) {
    log_warning("cannot reach %s within FI_TETHER_TIMEOUT: %s", callee_.where().c_str(), cause.text());
  }
  sink_.on_gave_up(cause);
}

bool Dial::Attempt::try_next_link() {
  carrier_.reset();
  hello_sent_ = false;
  while (next_link_ < kLinkKinds.size()) {
    Transport* const transport = dial_.caller_.transports[kLinkKinds[next_link_++]];
    if (transport == nullptr) continue;
    auto carrier = transport->dial(location_);
    dial_.cause_ = carrier.ok() ? (*carrier)->attach(*this) : carrier.status();
    if (dial_.cause_.ok()) {
      dial_.cause_ = Status(FI_ETIMEDOUT);
      carrier_ = std::move(*carrier);
      return true;
    }
    // A crowd at the door of a better link is no reason to settle for a worse one.
    if (dial_.cause_.error() == FI_EAGAIN) break;
  }
  return false;
}

void Dial::Attempt::move_on() {
  if (!try_next_link()) dial_.drop(*this);
}

void Dial::Attempt::on_open() {
  const Caller& caller = dial_.caller_;
  if (dial_.is_single()) dial_.attempts_.remove_if([this](const Attempt& other) { return &other != this; });
  const Status status = carrier_->send(
      Hello{Verdict::kRequest, dial_.callee_.id, caller.address, caller.purpose, caller.data}.encode());
  if (!status.ok()) return on_broken(status);
  hello_sent_ = true;
  caller.reactor.at(now() + kStaggerAfterHello, dial_.timer_);
}

void Dial::Attempt::on_broken(Status status) {
  dial_.cause_ = status;
  if (status.error() == FI_ECONNREFUSED) dial_.was_refused_ = true;
  move_on();
}

void Dial::Attempt::on_hello(const WireHello& wire) {
  const auto answer = Hello::decode(wire);
  if (!answer || answer->verdict == Verdict::kRequest) return on_broken(Status(EPROTO));
  const EndpointId wanted = dial_.callee_.id;
  if (answer->verdict == Verdict::kLinkBarred) {
    dial_.refusal_ = "FI_TETHER_LINKS there and here leaves no link that joins the two";
  } else if (answer->verdict == Verdict::kIncompatible) {
    dial_.refusal_ = "it runs a release of Tether with a different wire format";
  }
  // A connection is answered by a new endpoint, after the listener has checked the id.
  if (!answer->names_sender() ||
      (!dial_.is_single() && wanted != kUnknownId && wanted != answer->sender.id)) {
    return on_broken(Status(FI_ECONNREFUSED));
  }

  // The peer is there, so its other candidates need not be tried in this round.
  Dial& dial = dial_;
  std::unique_ptr<Carrier> carrier = std::move(carrier_);
  dial.next_candidate_ = dial.callee_.ips.size();
  dial.cause_ = Status(FI_EALREADY);
  dial.refusal_ = nullptr;
  dial.drop(*this);
  dial.sink_.on_answer(*answer, std::move(carrier));
}

}  // namespace tether
