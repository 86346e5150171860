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

Engine::Engine(EventLoop& loop, Params params, RegionTable& regions, RequestPools& pools,
               ReceiveContext* shared)
    : params_(std::move(params)),
      own_receives_(loop, params_, pools.buffers, recipient_),
      receives_(shared != nullptr ? *shared : own_receives_),
      transmit_{pools.sends, regions, completers_, budget()},
      rendezvous_{regions, pools.descriptors, pools.bounce_buffers, Faults(params_.faults)},
      target_{regions, pools.accesses, completers_},
      manager_(loop, pools.buffers, params_, budget().opening_credit(),
               std::bind_front(&Engine::add_peer, this)),
      sweep_at_(kFewestSweptPeers) {
  manager_.ask_for_room([this] { return receives_.watch().has_room_for_a_peer(); });
  if (params_.stall_report == 0s) return;
  stall_watch_.emplace(
      loop, params_.stall_report, completers_, [this] { return is_waiting(); },
      Callback<>::to<&Engine::report_stall>(this));
}

Session& Engine::add_peer(const Address& address) {
  if (peers_.size() >= sweep_at_) manager_.caller().loop.soon(sweep_);
  Peer* const parent = address.has_parent() ? &peer_of(manager_.session_for(address.of_parent())) : nullptr;
  // These take all the memory first, so that a failure leaves no trace.
  std::list<Peer> added;
  Peer& peer = added.emplace_back(*this, address);
  std::multimap<EndpointId, Peer*> child;
  if (parent != nullptr) child.emplace(address.parent.id, &peer);
  by_session_.emplace(&peer.session(), &peer);
  peers_.splice(peers_.end(), added);
  by_parent_.merge(child);
  receives_.watch().add(peer.source());
  parent != nullptr ? peer.source().send_as(parent->source()) : adopt_contexts(peer);
  return peer.session();
}

// A scalable endpoint's contexts may outlast one session with it, and then belong to the next.
void Engine::adopt_contexts(Peer& parent) {
  const auto [first, last] = by_parent_.equal_range(parent.session().address().id);
  for (const auto& [id, context] : std::ranges::subrange(first, last))
    context->source().send_as(parent.source());
}

// Destroys the peers that are idle or have ended, unless something names them. A sweep comes only when the
// peers have doubled, so each new one pays a constant share of it.
void Engine::sweep() {
  std::unordered_set<const Peer*> named{only_peer_};
  for (Peer*& peer : by_index_) {
    if (peer != nullptr) named.insert(peer = &peer->real());
  }
  for (auto& [place, peer] : by_context_) {
    if (peer != nullptr) named.insert(peer = &peer->real());
  }
  std::vector<const Session*> swept;
  for (Peer& peer : peers_) {
    const Session& session = peer.session();
    peer.source().forget_spent_predecessors();
    if ((session.has_ended() || session.state() == Session::State::kIdle) && !named.contains(&peer) &&
        !peer.source().has_left_messages() && !receive_queue().awaits(peer.source()) &&
        !peer.source().is_parent())
      swept.push_back(&session);
  }
  manager_.drop(swept);
  for (const Session* session : swept) by_session_.erase(session);
  const auto is_swept = [this](const Peer& peer) { return !by_session_.contains(&peer.session()); };
  std::erase_if(by_parent_, [&](const auto& entry) { return is_swept(*entry.second); });
  peers_.remove_if(is_swept);
  sweep_at_ = 2 * peers_.size() + kFewestSweptPeers;
}

Peer* Engine::last_met(fi_addr_t target) const {
  const auto context = by_context_.find({table_->index_in(target), table_->context_in(target)});
  Peer* const peer = context != by_context_.end() ? context->second : last_peer_at(target);
  return peer != nullptr ? &peer->real() : nullptr;
}

Peer*& Engine::slot_of(fi_addr_t target) {
  if (const size_t context = table_->context_in(target))
    return by_context_[{table_->index_in(target), context}];
  if (target >= by_index_.size()) by_index_.resize(target + 1);
  return by_index_[target];
}

Peer* Engine::meet(fi_addr_t target) {
  Peer* const last = last_met(target);
  if (last != nullptr && table_->context_in(target) != 0 && !last->session().has_ended()) return last;
  const std::optional<Address> address = table_->address_of(target);
  if (!address) return nullptr;
  slot_of(target) = last;
  const bool has_id = address->id != kUnknownId;
  if (last != nullptr && (has_id || !last->session().has_ended())) return last;
  return slot_of(target) = has_id ? &meet_by_id(*address) : &meet_by_place(*address, last);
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
  if (last != nullptr) receive_queue().redirect(last->source(), peer.source());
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
  if (!session.has_ended() && !session.address().has_parent()) adopt_contexts(peer);
  const fi_addr_t index = table_ != nullptr ? peer.source().find_in(*table_) : FI_ADDR_NOTAVAIL;
  if (index == FI_ADDR_NOTAVAIL || peer.is_winding_down()) return;
  if (!session.has_ended()) {
    // Receives that are directed at the host and port pass to the newcomer.
    if (last_peer_at(index) != nullptr) meet(index);
    return;
  }
  if (session.address().has_parent()) return;  // the entry names that
  if (Peer*& slot = slot_of(index); slot == nullptr) slot = &peer;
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
  const std::optional<Address> address = table_->address_of(index);
  if (!address) return nullptr;
  Peer* const last = last_met(index);
  if (last != nullptr && (address->id != kUnknownId || !last->session().has_ended())) return last;
  const Session* const there =
      address->id != kUnknownId ? &manager_.session_for(*address) : manager_.find(*address);
  return there != nullptr ? &peer_of(*there) : last;
}

void Engine::forget(fi_addr_t index) {
  if (index < by_index_.size()) by_index_[index] = nullptr;
  by_context_.erase(by_context_.lower_bound({index, 0}), by_context_.lower_bound({index + 1, 0}));
}

bool Engine::cancel(const void* context) {
  if (receive_queue().cancel(context)) return true;
  const auto request = transmit_.cancellable.lower_bound(context);
  if (request == transmit_.cancellable.end() || request->report.context != context) return false;
  request->owner->cancel(*request);
  return true;
}

bool Engine::is_waiting() {
  return receive_queue().in_use() > 0 ||
         std::ranges::any_of(peers_, [](Peer& peer) { return !peer.send_queue().is_idle(); });
}

std::string Engine::describe_waits() {
  Waits waits(table_);
  receive_queue().add_to(waits);
  for (Peer& peer : peers_) peer.add_to(waits);
  return waits.text();
}

void Engine::report_stall() {
  log_report(manager_.caller().address.where(),
             "no completion for FI_TETHER_STALL_REPORT; this endpoint waits for:\n" + describe_waits());
}

bool Engine::wind_down(Peer::Parting parting) {
  stall_watch_.reset();
  receives_.leave(recipient_);
  // A shared receive that is cut short must be reported, or the program would never get its buffer back.
  completers_ = {.receive = receive_queue().requests().is_shared() ? completers_.receive : Completer{}};
  bool is_done = true;
  for (Peer& peer : peers_) {
    peer.wind_down(parting);
    is_done = is_done && (peer.session().has_ended() || peer.session().state() == Session::State::kIdle);
  }
  return is_done;
}

}  // namespace tether
