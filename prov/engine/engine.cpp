// The protocol of one endpoint: its peers, its inbox, and its end.
#include "engine/engine.hpp"

#include "base/log.hpp"

namespace tether {

Engine::Engine(Reactor& reactor, const Params& params, RegionTable& regions)
    : resources_(params, regions),
      switchboard_(reactor, params.timeout, [this](Switchboard& switchboard, const Address& address) {
        return std::make_unique<Peer>(switchboard, address, resources_, inbox_);
      }) {}

void Engine::use_addresses(AddressTable& table) {
  table_ = &table;
  table.add(observer_);
}

Peer& Engine::make_only_peer() {
  only_peer_ = &static_cast<Peer&>(switchboard_.session_for({}));
  return *only_peer_;
}

Peer* Engine::meet(fi_addr_t index) {
  const Address* const address = table_->at(index);
  if (address == nullptr) return nullptr;
  if (index >= peers_.size()) peers_.resize(index + 1);
  if (peers_[index] != nullptr) {
    Peer& ended = peers_[index]->real();
    // A bare host and port names whoever is there now, once a successor has called.
    auto* const successor = ended.has_ended() && address->id == kUnknownId
                                ? static_cast<Peer*>(switchboard_.find(*address))
                                : nullptr;
    if (successor != nullptr) inbox_.redirect(ended, *successor);
    return peers_[index] = successor != nullptr ? successor : &ended;
  }
  peers_[index] = &static_cast<Peer&>(switchboard_.session_for(*address));
  // Only the peer can say whether a bare host and port is somebody whom we know by another address.
  if (peers_[index]->address().id == kUnknownId) peers_[index]->connect();
  return peers_[index];
}

// Operations in progress go on.
void Engine::forget(fi_addr_t index) {
  if (index < peers_.size()) peers_[index] = nullptr;
}

bool Engine::cancel(const void* context) {
  bool cancelled = inbox_.cancel(context);
  for_each_peer([&](Peer& peer) { cancelled = cancelled || peer.outbox().cancel(context); });
  return cancelled;
}

bool Engine::wind_down() {
  resources_.completers = {};
  bool done = true;
  for_each_peer([&](Peer& peer) {
    peer.wind_down();
    done = done && (peer.has_ended() || peer.state() == Session::State::kIdle);
  });
  return done;
}

void Engine::abandon() {
  for_each_peer([](Peer& peer) {
    if (peer.has_ended() || peer.state() == Session::State::kIdle) return;
    log_warning(
        "closing gave up on %s after FI_TETHER_TIMEOUT: %zu queued messages are lost, and any that its link "
        "held",
        peer.address().where().c_str(), peer.outbox().queued());
    peer.cut();
  });
}

}  // namespace tether
