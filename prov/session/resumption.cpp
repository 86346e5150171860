// The part of a session that follows the loss of a link: where to dial, and when to return to a better link.
#include <algorithm>

#include "base/log.hpp"
#include "session/session.hpp"

namespace tether {
namespace {

constexpr Duration kFirstProbePause = std::chrono::milliseconds(500);

}  // namespace

// `ip` is the peer's end of the link. take_link() has made room for the addresses.
void Session::note_way_back(const Address& advertised, const std::optional<Ip>& ip, bool has_answered) {
  // What the application gave us comes first: a forwarded port is in no address that the peer advertises.
  if (way_back_.ips.empty()) way_back_ = address_;
  for (const Ip& other : advertised.ips) {
    if (advertised.port == way_back_.port && std::ranges::count(way_back_.ips, other) == 0 &&
        way_back_.ips.size() < FailureDetector::kMostCandidates)
      way_back_.ips.push_back(other);
  }
  if (has_answered && std::ranges::count(way_back_.ips, *ip) == 0) way_back_.ips.push_back(*ip);
  way_back_.id = advertised.id;
  way_back_.ud_address = advertised.ud_address;

  if (!ip) return;  // a call on shared memory shows nothing new
  FailureDetector::Whereabouts& peer = detector_.whereabouts();
  const auto home = std::ranges::find(way_back_.ips, ip);
  const bool is_at_home = home != way_back_.ips.end();
  peer.is_behind_nat = !is_at_home && link_->limits().kind == LinkKind::kTcp;
  if (peer.is_behind_nat && peer.has_answered_at_home) return;
  peer.has_answered_at_home = has_answered || (peer.has_answered_at_home && peer.home == ip);
  peer.home = is_at_home ? ip : std::nullopt;
  if (is_at_home) std::rotate(way_back_.ips.begin(), home, home + 1);
}

Status Session::break_link() {
  if (established_ == nullptr) return Status(FI_ENOTCONN);
  if (link_->limits().kind == LinkKind::kShm) return Status(FI_EOPNOTSUPP);
  link_->sever();
  return {};
}

void Session::interrupt(Status cause) {
  state_ = State::kResuming;
  const LinkKind kind = link_->limits().kind;
  if (logs_info()) log_info("the link to %s is lost: %s", address_.where().c_str(), cause.text());
  on_interrupted(cause);
  if (state_ != State::kResuming) return;

  const bool had_suspicion = detector_.suspects_mtu();
  const auto [sent, fetched] = bulk_transits();
  const Transit logged{resumable_->acknowledged(), resumable_->unacknowledged() > 0};
  detector_.on_link_lost({kind, cause, {logged, sent, fetched}}, way_back_.ips.size());
  if (detector_.suspects_mtu() && !had_suspicion) {
    warn(
        "keeps falling silent right after each handshake, so the path may be dropping large packets; check "
        "that both hosts and every switch between them have the same MTU");
  }
  // The next link may come at once, and the deadline may have passed on those that carried nothing.
  review();
  const std::unique_ptr<ConnectionRequest> call = std::move(next_call_);
  if (call && !accept_call(*call)) dial();
}

// Among RDMA ports it returns only to the one that it began on. The two sides may rank their ports
// differently, but they agree on that.
void Session::look_for_better_link() {
  const LinkLimits& limits = link_->limits();
  const bool is_verbs = limits.kind == LinkKind::kVerbs;
  if (is_verbs && !first_verbs_rank_) first_verbs_rank_ = limits.rank;
  const Status without_shm = passed_over_[LinkKind::kShm];
  awaits_shared_memory_ =
      limits.kind != LinkKind::kShm &&
      (awaits_shared_memory_ || without_shm.is_out_of_descriptors() || without_shm.error() == ETOOMANYREFS);
  const bool awaits_verbs = is_verbs ? limits.rank > *first_verbs_rank_
                                     : limits.kind == LinkKind::kTcp && their_terms_.has(Terms::kVerbs);
  Transport* const better = awaits_shared_memory_ ? caller_.transports[LinkKind::kShm]
                            : awaits_verbs        ? caller_.transports[LinkKind::kVerbs]
                                                  : nullptr;
  if (better == nullptr || probe_pause_ == Duration{}) probe_pause_ = kFirstProbePause;
  if (better == nullptr || !detector_.whereabouts().takes_calls ||
      (awaits_shared_memory_ && observer_ != nullptr))
    return;
  const Address& peer = is_with_self() ? caller_.address : way_back_;
  const Destination destination{{peer.ips.front(), peer.port},
                                peer.id,
                                peer.ud_address,
                                Purpose::kSession,
                                false,
                                is_verbs ? *first_verbs_rank_ : UINT32_MAX};
  probe_ = std::make_unique<PathProbe>(loop(), *better, destination, probe_pause_,
                                       Callback<>::to<&Session::move_to_better_link>(this));
}

// Both sides then dial, best link first.
void Session::move_to_better_link() {
  if (logs_info()) log_info("a better link to %s works", address_.where().c_str());
  if (!is_leaving_) link_->sever();
}

}  // namespace tether
