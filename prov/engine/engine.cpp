// The protocol of one endpoint: its peers, its receive queue, and its end.
#include "engine/engine.hpp"

#include <unordered_set>

#include "base/log.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

constexpr size_t kFewestSweptSessions = 32;
// No server closes and starts again this quickly.
constexpr Duration kShortestRestart = 50us;

}  // namespace

Engine::Engine(EventLoop& loop, const Params& params, RegionTable& regions, RequestPools& pools)
    : resources_(params, regions, pools),
      manager_(loop, resources_.params, resources_.budget.opening_credit(),
               [this](ConnectionManager& /*connection manager*/, const Address& address) {
                 return make_peer(address);
               }),
      sweep_at_(kFewestSweptSessions) {
  resources_.on_peer_news = Callback<Peer&>::to<&Engine::on_peer_news>(this);
  if (params.stall_report == 0s) return;
  stall_watch_.emplace(
      loop, params.stall_report, resources_.completers, [this] { return is_waiting(); },
      Callback<>::to<&Engine::report_stall>(this));
}

std::unique_ptr<Session> Engine::make_peer(const Address& address) {
  if (manager_.sessions().size() >= sweep_at_) manager_.caller().loop.soon(sweep_);
  return std::make_unique<Peer>(manager_, address, resources_, receive_queue_);
}

// A sweep comes only when the sessions have doubled, so each new one pays a constant share of it.
void Engine::sweep() {
  std::unordered_set<const Session*> needed{only_peer_};
  for_each_peer(std::mem_fn(&Peer::forget_spent_predecessors));
  for (Peer*& peer : peers_) {
    if (peer != nullptr) needed.insert(peer = &peer->real());
  }
  manager_.sweep([&](const Session& session) {
    const auto& peer = static_cast<const Peer&>(session);
    return needed.contains(&peer) || peer.grant().holds_any() || !peer.directed_receives().empty();
  });
  sweep_at_ = 2 * manager_.sessions().size() + kFewestSweptSessions;
}

Peer& Engine::make_only_peer() {
  only_peer_ = &static_cast<Peer&>(manager_.session_for({}));
  return *only_peer_;
}

Peer* Engine::meet(fi_addr_t index) {
  const Address* const address = table_->at(index);
  if (address == nullptr) return nullptr;
  if (index >= peers_.size()) peers_.resize(index + 1);
  Peer* const last = peers_[index] != nullptr ? &peers_[index]->real() : nullptr;
  const bool has_id = address->id != kUnknownId;
  if (last != nullptr && (has_id || !last->has_ended())) return peers_[index] = last;
  return peers_[index] = has_id ? &meet_by_id(*address) : &meet_by_place(*address, last);
}

// An entry that was there when its peer died has kept that session. So this one is later, and begins the
// next.
Peer& Engine::meet_by_id(const Address& address) {
  auto& known = static_cast<Peer&>(manager_.session_for(address));
  if (known.state() != Session::State::kDead) return known;
  auto& next = static_cast<Peer&>(manager_.begin_anew(known, address));
  next.take_over_from(known);
  next.succeed(known);
  return next;
}

// A bare host and port names whoever is there now. `last` is the session that this entry named, which has
// ended.
Peer& Engine::meet_by_place(const Address& address, Peer* last) {
  has_bare_addresses_ = true;
  const auto* const earlier = last != nullptr ? last : static_cast<Peer*>(manager_.ended_at(address));
  auto& peer = static_cast<Peer&>(manager_.session_for(address));
  if (&peer == earlier) return peer;
  if (earlier != nullptr) peer.succeed(*earlier);
  if (last != nullptr) receive_queue_.redirect(*last, peer);
  if (peer.address().id != kUnknownId) {
    peer.expect_at(address.ips.front());
  } else if (last == nullptr) {
    peer.allow_renewal();
    peer.connect();  // only the peer can say whether it is somebody whom we know by another address
  } else if (peer.state() == Session::State::kIdle) {
    peer.take_over_from(*last);
  }
  return peer;
}

void Engine::note_poll_before_send() { next_poll_before_send_ = now() + kShortestRestart; }

// Without memory an entry is only met later, on its next use.
void Engine::on_peer_news(Peer& peer) try {
  const fi_addr_t index = table_ != nullptr ? peer.find_in(*table_) : FI_ADDR_NOTAVAIL;
  if (index == FI_ADDR_NOTAVAIL || peer.is_winding_down()) return;
  if (!peer.has_ended()) {
    // Receives that are directed at the host and port pass to the newcomer.
    if (last_peer_at(index) != nullptr) meet(index);
    return;
  }
  if (index >= peers_.size()) peers_.resize(index + 1);
  if (peers_[index] == nullptr) peers_[index] = &peer;
  // Whoever sends to a host and port expects a server there, and may not know that it has closed.
  const Address* const entry = table_->at(index);
  if (entry != nullptr && entry->id == kUnknownId && peer.cause().ok() &&
      peer.send_queue().unconfirmed() > 0) {
    log_warning("%s closed its endpoint before it had taken all that was sent to it, and the rest is lost",
                peer.address().where().c_str());
  }
} catch (const std::bad_alloc&) {
  warn_if_exhausted(Status(FI_ENOMEM), "note what has become of a peer");
}

Peer* Engine::known_peer_at(fi_addr_t index) {
  if (only_peer_ != nullptr) return only_peer_;
  const Address* const address = table_->at(index);
  if (address == nullptr) return nullptr;
  Peer* const last = last_peer_at(index) != nullptr ? &peers_[index]->real() : nullptr;
  if (last != nullptr && (address->id != kUnknownId || !last->has_ended())) return last;
  if (address->id != kUnknownId) return &static_cast<Peer&>(manager_.session_for(*address));
  Session* const there = manager_.find(*address);
  return there != nullptr ? static_cast<Peer*>(there) : last;
}

void Engine::forget(fi_addr_t index) {
  if (index < peers_.size()) peers_[index] = nullptr;
}

bool Engine::cancel(const void* context) {
  if (receive_queue_.cancel(context)) return true;
  const auto send = resources_.cancellable.lower_bound(context);
  if (send == resources_.cancellable.end() || send->report.context != context) return false;
  send->send_queue->cancel(*send);
  return true;
}

bool Engine::is_waiting() {
  bool is_waiting = receive_queue_.in_use() > 0;
  for_each_peer([&](Peer& peer) { is_waiting = is_waiting || !peer.send_queue().is_idle(); });
  return is_waiting;
}

std::string Engine::describe_waits() {
  Waits waits(table_);
  receive_queue_.add_to(waits);
  resources_.pools.sends.for_each([&](const Send& send) {
    if (send.send_queue->belongs_to(resources_)) waits.add(send);
  });
  return waits.text();
}

void Engine::report_stall() {
  log_report(manager_.caller().address.where(),
             "no completion for FI_TETHER_STALL_REPORT; this endpoint waits for:\n" + describe_waits());
}

bool Engine::wind_down(Peer::Parting parting) {
  stall_watch_.reset();
  resources_.completers = {};
  bool done = true;
  for_each_peer([&](Peer& peer) {
    peer.wind_down(parting);
    done = done && (peer.has_ended() || peer.state() == Session::State::kIdle);
  });
  return done;
}

}  // namespace tether
