// The protocol of one endpoint. It owns the peers and what they have in common, and finds the peer of an
// address.
#include "proto/engine.hpp"

#include <unordered_set>

#include "base/log.hpp"

namespace tether {

using namespace std::chrono_literals;

constexpr size_t kFewestSweptPeers = 32;
// No server closes and starts again this quickly.
constexpr Duration kShortestRestart = 50us;

Engine::Engine(EventLoop& loop, Params params, RegionTable& regions, RequestPools& pools)
    : params_(std::move(params)),
      transmit_{pools.sends, regions, completers_, budget_},
      rendezvous_{regions, pools.descriptors, pools.bounce_buffers, Faults(params_.faults)},
      target_{regions, pools.accesses, completers_},
      receive_queue_(completers_.receive, budget_, pools.buffers),
      manager_(loop, pools.buffers, params_, budget_.opening_credit(),
               std::bind_front(&Engine::add_peer, this)),
      sweep_at_(kFewestSweptPeers) {
  if (params_.stall_report == 0s) return;
  stall_watch_.emplace(
      loop, params_.stall_report, completers_, [this] { return is_waiting(); },
      Callback<>::to<&Engine::report_stall>(this));
}

Session& Engine::add_peer(const Address& address) {
  if (peers_.size() >= sweep_at_) manager_.caller().loop.soon(sweep_);
  std::list<Peer> added;  // so that a failure leaves no trace
  Peer& peer = added.emplace_back(*this, address);
  by_session_.emplace(&peer.session(), &peer);
  peers_.splice(peers_.end(), added);
  return peer.session();
}

// Destroys the peers that are idle or have ended, unless something names them. A sweep comes only when the
// peers have doubled, so each new one pays a constant share of it.
void Engine::sweep() {
  std::unordered_set<const Peer*> named{only_peer_};
  for (Peer*& peer : by_index_) {
    if (peer != nullptr) named.insert(peer = &peer->real());
  }
  std::vector<const Session*> swept;
  for (Peer& peer : peers_) {
    const Session& session = peer.session();
    peer.source().forget_spent_predecessors();
    if ((session.has_ended() || session.state() == Session::State::kIdle) && !named.contains(&peer) &&
        !peer.source().grant().holds_any() && !receive_queue_.awaits(peer.source()))
      swept.push_back(&session);
  }
  manager_.drop(swept);
  for (const Session* session : swept) by_session_.erase(session);
  peers_.remove_if([this](const Peer& peer) { return !by_session_.contains(&peer.session()); });
  sweep_at_ = 2 * peers_.size() + kFewestSweptPeers;
}

Peer* Engine::meet(fi_addr_t index) {
  const Address* const address = table_->at(index);
  if (address == nullptr) return nullptr;
  if (index >= by_index_.size()) by_index_.resize(index + 1);
  Peer* const last = by_index_[index] != nullptr ? &by_index_[index]->real() : nullptr;
  const bool has_id = address->id != kUnknownId;
  if (last != nullptr && (has_id || !last->session().has_ended())) return by_index_[index] = last;
  return by_index_[index] = has_id ? &meet_by_id(*address) : &meet_by_place(*address, last);
}

// An entry that was there when its peer died has kept that session. So this one is later, and begins the
// next.
Peer& Engine::meet_by_id(const Address& address) {
  Session& known = manager_.session_for(address);
  if (known.state() != Session::State::kDead) return peer_of(known);
  Peer& next = peer_of(manager_.begin_anew(known, address));
  next.session().take_over_from(known);
  next.source().succeed(peer_of(known).source());
  return next;
}

// A bare host and port names whoever is there now. `last` is the peer that this entry named, which has ended.
Peer& Engine::meet_by_place(const Address& address, Peer* last) {
  has_bare_addresses_ = true;
  const Session* const earlier = last != nullptr ? &last->session() : manager_.ended_at(address);
  Session& session = manager_.session_for(address);
  Peer& peer = peer_of(session);
  if (&session == earlier) return peer;
  if (earlier != nullptr) peer.source().succeed(peer_of(*earlier).source());
  if (last != nullptr) receive_queue_.redirect(last->source(), peer.source());
  if (session.address().id != kUnknownId) {
    session.expect_at(address.ips.front());
  } else if (last == nullptr) {
    session.allow_renewal();
    session.connect();  // only the peer can say whether it is somebody whom we know by another address
  } else if (session.state() == Session::State::kIdle) {
    session.take_over_from(*earlier);
  }
  return peer;
}

void Engine::note_poll_before_send() { next_poll_before_send_ = now() + kShortestRestart; }

// Without memory an entry is only met later, on its next use.
void Engine::on_peer_news(Peer& peer) try {
  const Session& session = peer.session();
  const fi_addr_t index = table_ != nullptr ? peer.source().find_in(*table_) : FI_ADDR_NOTAVAIL;
  if (index == FI_ADDR_NOTAVAIL || peer.is_winding_down()) return;
  if (!session.has_ended()) {
    // Receives that are directed at the host and port pass to the newcomer.
    if (last_peer_at(index) != nullptr) meet(index);
    return;
  }
  if (index >= by_index_.size()) by_index_.resize(index + 1);
  if (by_index_[index] == nullptr) by_index_[index] = &peer;
  // Whoever sends to a host and port expects a server there, and may not know that it has closed.
  const Address* const entry = table_->at(index);
  if (entry != nullptr && entry->id == kUnknownId && session.cause().ok() &&
      peer.send_queue().requests().unconfirmed() > 0) {
    log_warning("%s closed its endpoint before it had taken all that was sent to it, and the rest is lost",
                session.address().where().c_str());
  }
} catch (const std::bad_alloc&) {
  warn_if_exhausted(Status(FI_ENOMEM), "note what has become of a peer");
}

Peer* Engine::known_peer_at(fi_addr_t index) {
  if (only_peer_ != nullptr) return only_peer_;
  const Address* const address = table_->at(index);
  if (address == nullptr) return nullptr;
  Peer* const last = last_peer_at(index) != nullptr ? &by_index_[index]->real() : nullptr;
  if (last != nullptr && (address->id != kUnknownId || !last->session().has_ended())) return last;
  const Session* const there =
      address->id != kUnknownId ? &manager_.session_for(*address) : manager_.find(*address);
  return there != nullptr ? &peer_of(*there) : last;
}

void Engine::forget(fi_addr_t index) {
  if (index < by_index_.size()) by_index_[index] = nullptr;
}

bool Engine::cancel(const void* context) {
  if (receive_queue_.cancel(context)) return true;
  const auto request = transmit_.cancellable.lower_bound(context);
  if (request == transmit_.cancellable.end() || request->report.context != context) return false;
  request->owner->cancel(*request);
  return true;
}

bool Engine::is_waiting() {
  return receive_queue_.in_use() > 0 ||
         std::ranges::any_of(peers_, [](Peer& peer) { return !peer.send_queue().is_idle(); });
}

std::string Engine::describe_waits() {
  Waits waits(table_);
  receive_queue_.add_to(waits);
  for (Peer& peer : peers_) peer.add_to(waits);
  return waits.text();
}

void Engine::report_stall() {
  log_report(manager_.caller().address.where(),
             "no completion for FI_TETHER_STALL_REPORT; this endpoint waits for:\n" + describe_waits());
}

bool Engine::wind_down(Peer::Parting parting) {
  stall_watch_.reset();
  completers_ = {};
  bool is_done = true;
  for (Peer& peer : peers_) {
    peer.wind_down(parting);
    is_done = is_done && (peer.session().has_ended() || peer.session().state() == Session::State::kIdle);
  }
  return is_done;
}

}  // namespace tether
