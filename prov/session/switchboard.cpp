// An endpoint's sessions: finds the one for an address, and answers calls.
#include "session/switchboard.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace tether {

Switchboard::Switchboard(Reactor& reactor, Duration timeout, MakeSession make_session)
    : caller_{reactor, {}, {}, timeout}, make_session_(std::move(make_session)) {}

void Switchboard::go_live(const Address& own, const Transports& transports, bool admits_anyone) {
  door_.open(own.id, transports, admits_anyone);
  caller_.address = own;
  caller_.transports = transports;
}

// An address with an id names one endpoint. One without names whoever is there now.
Session* Switchboard::find(const Address& address) const {
  if (const auto known = by_id_.find(address.id); known != by_id_.end()) return known->second;
  for (const Ip& ip : address.ips) {
    const auto there = by_location_.find({ip, address.port});
    if (there == by_location_.end() || there->second->has_ended()) continue;
    if (address.id == kUnknownId || there->second->address().id == kUnknownId) return there->second;
  }
  return nullptr;
}

void Switchboard::file(Session& session, const Address& address) {
  if (address.id != kUnknownId) {
    session.address_.id = address.id;
    by_id_[address.id] = &session;
  }
  for (const Ip& ip : address.ips) {
    Session*& there = by_location_[{ip, address.port}];
    // A session without an id has no other name to be found by.
    if (there == nullptr || there->has_ended() || there->address().id != kUnknownId) there = &session;
  }
}

Session& Switchboard::session_for(const Address& address) {
  const Address& own = caller_.address;
  const bool is_own = address.id == kUnknownId && address.port == own.port &&
                      std::ranges::find_first_of(address.ips, own.ips) != address.ips.end();
  const Address& peer = is_own ? own : address;
  Session* session = find(peer);
  if (session == nullptr) session = sessions_.emplace_back(make_session_(*this, peer)).get();
  file(*session, peer);
  return *session;
}

Session& Switchboard::identify(Session& session, const Address& peer) {
  const auto known = by_id_.find(peer.id);
  Session& owner = known != by_id_.end() ? *known->second : session;
  file(owner, peer);
  if (&owner != &session) {
    for (auto& [location, there] : by_location_) {
      if (there == &session) there = &owner;
    }
    session.dial_.reset();
    session.state_ = Session::State::kDeparted;
    session.on_merged(owner);
  } else if (peer.id == caller_.address.id) {
    session.dial_.reset();
    session.state_ = Session::State::kIdle;
  }
  owner.connect();
  return owner;
}

void Switchboard::set_request_data(const PrivateData& data) {
  caller_.purpose = Purpose::kConnection;
  caller_.data = data;
}

void Switchboard::answer(const Hello& hello, std::unique_ptr<Carrier>& carrier) {
  const Verdict verdict = judge(hello);
  if (!carrier->send(Hello{verdict, hello.sender.id, caller_.address}.encode()).ok()) return;
  if (verdict != Verdict::kAccepted) return;
  Session& session = session_for(hello.sender);
  if (const Status status = session.take_link(carrier->into_link(session)); !status.ok()) {
    log_warning("cannot accept %s: %s", hello.sender.where().c_str(), status.text());
  }
}

Verdict Switchboard::judge(const Hello& hello) const {
  const EndpointId own = caller_.address.id;
  if (hello.sender.id == own) return Verdict::kDuplicate;
  const Session* const session = find(hello.sender);
  if (session == nullptr) return may_be_dialling(hello.sender) ? Verdict::kDuplicate : Verdict::kAccepted;
  if (session->has_ended()) return Verdict::kStranger;
  if (session->state() >= Session::State::kAnswered) return Verdict::kDuplicate;
  // Crossed dials: the call of the lower id wins.
  const bool ours_wins = session->dial_ && session->dial_->awaits_answer() && own < hello.sender.id;
  return ours_wins ? Verdict::kDuplicate : Verdict::kAccepted;
}

// We may be calling this very peer by an IP that it does not advertise. Both answers will name their
// senders, and the next calls then cross between known ids.
bool Switchboard::may_be_dialling(const Address& peer) const {
  return std::ranges::any_of(by_location_, [&](const auto& entry) {
    const Session& session = *entry.second;
    return entry.first.port == peer.port && session.address().id == kUnknownId && session.dial_ &&
           session.dial_->awaits_answer();
  });
}

}  // namespace tether
