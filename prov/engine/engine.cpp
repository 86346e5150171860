// The protocol of one endpoint: its peers, its inbox, and its end.
#include "engine/engine.hpp"

#include "base/log.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

constexpr size_t kFewestSweptSessions = 32;
// For a new link that would carry nothing but the goodbye.
constexpr Duration kGoodbyePatience = 1s;

}  // namespace

Engine::Engine(Reactor& reactor, const Params& params, RegionTable& regions)
    : resources_(params, regions),
      switchboard_(
          reactor, resources_.params, resources_.budget.opening_credit(),
          [this](Switchboard& /*switchboard*/, const Address& address) { return make_peer(address); }),
      sweep_at_(kFewestSweptSessions) {
  switchboard_.ask_for_room([this] { return has_room_for_a_peer(); });
  if (params.stall_report == 0s) return;
  stall_watch_.emplace(
      reactor, params.stall_report, resources_.completers,
      [this] { return inbox_.in_use() + resources_.sends.in_use() > 0; },
      Callback<>::to<&Engine::report_stall>(this));
}

bool Engine::has_room_for_a_peer() {
  if (resources_.budget.has_room_for_a_peer()) return true;
  if (!std::exchange(resources_.has_warned_of_budget, true))
    log_new_warning(
        "new peers must wait until the messages of earlier ones are received: FI_TETHER_UNEXPECTED_MESSAGES "
        "or FI_TETHER_UNEXPECTED_BYTES is reached; receive sooner, or raise it");
  return false;
}

std::unique_ptr<Session> Engine::make_peer(const Address& address) {
  if (switchboard_.sessions().size() >= sweep_at_) switchboard_.caller().reactor.soon(sweep_);
  return std::make_unique<Peer>(switchboard_, address, resources_, inbox_);
}

// A sweep comes only when the sessions have doubled, so each new one pays a constant share of it.
void Engine::sweep() {
  std::unordered_set<const Session*> needed{only_peer_};
  inbox_.collect_sources(needed);
  for (Peer*& peer : peers_) {
    if (peer != nullptr) needed.insert(peer = &peer->real());
  }
  switchboard_.sweep([&](const Session& session) {
    return needed.contains(&session) || static_cast<const Peer&>(session).grant().holds_any();
  });
  sweep_at_ = 2 * switchboard_.sessions().size() + kFewestSweptSessions;
}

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

Peer* Engine::known_peer_at(fi_addr_t index) {
  if (only_peer_ != nullptr || (index < peers_.size() && peers_[index] != nullptr)) return peer_at(index);
  const Address* const address = table_->at(index);
  if (address == nullptr) return nullptr;
  return address->id != kUnknownId ? peer_at(index) : static_cast<Peer*>(switchboard_.find(*address));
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

std::string Engine::describe_waits() {
  Waits waits(table_);
  inbox_.add_to(waits);
  resources_.sends.for_each([&](const Send& send) { waits.add(send); });
  return waits.text();
}

void Engine::report_stall() {
  log_report(switchboard_.caller().address.where(),
             "no completion for FI_TETHER_STALL_REPORT; this endpoint waits for:\n" + describe_waits());
}

bool Engine::wind_down() {
  stall_watch_.reset();
  resources_.completers = {};
  if (!closing_since_) closing_since_ = now();
  const Duration waited = now() - *closing_since_;
  bool done = true;
  for_each_peer([&](Peer& peer) {
    peer.wind_down();
    if (peer.has_ended() || peer.state() == Session::State::kIdle) return;
    done = false;
    give_up_if_late(peer, waited);
  });
  return done;
}

void Engine::give_up_if_late(Peer& peer, Duration waited) const {
  const Duration timeout = resources_.params.timeout;
  if (peer.state() == Session::State::kResuming && waited >= std::min(kGoodbyePatience, timeout) &&
      !peer.is_owed_anything())
    return peer.cut();
  if (waited < timeout) return;
  log_warning(
      "closing gave up on %s after FI_TETHER_TIMEOUT: %zu queued messages are lost, and any that its link "
      "held; have it receive them before this endpoint closes, or raise the timeout",
      peer.address().where().c_str(), peer.outbox().owed());
  peer.cut();
}

}  // namespace tether
