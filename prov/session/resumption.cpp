// The part of a session that follows the loss of a link: where to dial, and for how long.
#include "base/log.hpp"
#include "session/session.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

// An address that the peer has only called from may not lead back to it, as behind a tunnel. This leaves
// time for its own call, and still finds a death within two seconds.
constexpr Duration kGraceForCallers = 400ms;
// For a call that has waited at our door while this process slept. That one may be stale or damaged, so the
// look should also outlast the client's back-off and its next round.
constexpr Duration kShortestLastLook = 250ms;
constexpr Duration kLongestLastLook = 2s;
// A peer may advertise other IPs in each hello.
constexpr size_t kMostCandidates = 16;
// Links that carry nothing through before they break. From here on they are paced, and time can run out.
constexpr uint32_t kFruitlessLinks = 8;
constexpr Duration kFruitlessPause = 10ms;
constexpr Duration kFirstScoutPause = 500ms;

}  // namespace

// `ip` is the peer's end of the link.
void Session::note_way_back(const Address& advertised, const std::optional<Ip>& ip, bool has_answered) {
  Address& address = way_back_.address;
  // What the application gave us comes first: a forwarded port is in no address that the peer advertises.
  if (address.ips.empty()) address = address_;
  address.id = advertised.id;
  address.welcome = advertised.welcome;
  for (const Ip& other : advertised.ips) {
    if (advertised.port == address.port && std::ranges::count(address.ips, other) == 0 &&
        address.ips.size() < kMostCandidates)
      address.ips.push_back(other);
  }
  if (has_answered && std::ranges::count(address.ips, *ip) == 0) address.ips.push_back(*ip);
  const auto home = std::ranges::find(address.ips, ip);
  way_back_.has_answered_at_home = has_answered || (way_back_.has_answered_at_home && way_back_.home == ip);
  way_back_.home = home != address.ips.end() ? ip : std::nullopt;
  if (way_back_.home) std::rotate(address.ips.begin(), home, home + 1);
}

Status Session::break_link() {
  if (established_ == nullptr) return Status(FI_ENOTCONN);
  if (link_->limits().kind == LinkKind::kShm) return Status(FI_EOPNOTSUPP);
  link_->sever();
  return {};
}

void Session::interrupt(Status cause) {
  state_ = State::kResuming;
  const bool was_leaving = std::exchange(is_leaving_, false);
  if (!outage_ || outage_->acknowledged != resumable_->acknowledged())
    outage_ = {{}, resumable_->acknowledged()};
  if (outage_->links_lost < kFruitlessLinks) outage_->deadline = now() + caller_.params.timeout;
  log_info("the link to %s is lost: %s", address_.where().c_str(), cause.text());
  on_interrupted(cause);
  if (++outage_->links_lost > kFruitlessLinks && now() >= outage_->deadline) return cut(Status(FI_ETIMEDOUT));
  const std::unique_ptr<Call> call = std::move(next_call_);
  if (state_ == State::kResuming && !(call && accept_call(*call))) redial(was_leaving);
}

void Session::redial(bool is_leaving) {
  const Duration delay = outage_->links_lost > kFruitlessLinks ? kFruitlessPause : 0s;
  if (is_with_self()) return reactor().at(now() + delay, connect_to_self_);
  outage_->has_looked = false;
  if (only_answers_) return reactor().at(outage_->deadline, outage_over_);
  // When two endpoints close at once, refusals are the rule.
  const Obituary obituary(way_back_.home, way_back_.address.ips.size(),
                          way_back_.has_answered_at_home || is_leaving
                              ? 0s
                              : std::min(kGraceForCallers, caller_.params.timeout / 2));
  dial_ = std::make_unique<Dial>(caller_, way_back_.address,
                                 Errand{request(Purpose::kSession), outage_->deadline, obituary, delay},
                                 static_cast<DialSink&>(*this));
}

// take_link() has begun the replay already.
void Session::resume() {
  outage_over_.cancel();
  if (resumable_->unacknowledged() == 0) outage_.reset();
  on_resumed(resumable_->unacknowledged());
}

// Among RDMA ports it returns only to the one that it began on. The two sides may rank their ports
// differently, but they agree on that.
void Session::look_for_better_link() {
  const LinkLimits& limits = link_->limits();
  Transport* const verbs = caller_.transports[LinkKind::kVerbs];
  const bool is_verbs = limits.kind == LinkKind::kVerbs;
  if (is_verbs && !first_verbs_rank_) first_verbs_rank_ = limits.rank;
  const bool is_fallback = is_verbs ? limits.rank > *first_verbs_rank_ : limits.kind == LinkKind::kTcp;
  if (!is_fallback || scout_pause_ == 0s) scout_pause_ = kFirstScoutPause;
  if (!is_fallback || verbs == nullptr || !their_terms_.has(Terms::kVerbs) || only_answers_) return;
  const Address& peer = is_with_self() ? caller_.address : way_back_.address;
  const Destination destination{{peer.ips.front(), peer.port},
                                peer.id,
                                peer.welcome,
                                Purpose::kSession,
                                false,
                                is_verbs ? *first_verbs_rank_ : UINT32_MAX};
  scout_ = std::make_unique<Scout>(reactor(), *verbs, destination, scout_pause_,
                                   Callback<>::to<&Session::move_to_better_link>(this));
}

// Both sides then dial, best link first.
void Session::move_to_better_link() {
  log_info("a better link to %s works", address_.where().c_str());
  if (!is_leaving_) link_->sever();
}

void Session::on_outage_over() {
  if (std::exchange(outage_->has_looked, true)) return cut(Status(FI_ETIMEDOUT));
  const Duration look = std::clamp(caller_.params.timeout / 4, kShortestLastLook, kLongestLastLook);
  reactor().at(now() + look, outage_over_);
}

}  // namespace tether
