// An endpoint's sessions: finds the one for an address, and answers calls.
#include "session/switchboard.hpp"

#include <algorithm>
#include <tuple>

namespace tether {
namespace {

// An end that is forgotten only makes a send to that peer fail later, at the timeout.
constexpr size_t kMostRememberedEnds = 8192;

}  // namespace

Switchboard::Switchboard(Reactor& reactor, const Params& params, OpeningCredit credit,
                         MakeSession make_session)
    : caller_{reactor, params, credit},
      make_session_(std::move(make_session)),
      door_(reactor, params, Purpose::kSession, Callback<Call&>::to<&Switchboard::on_admitted>(this)) {}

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
    session.learn_id(address.id);
    by_id_[address.id] = &session;
    nameless_.erase(&session);
  } else if (session.address().id == kUnknownId) {
    nameless_.insert(&session);
  }
  for (const Ip& ip : address.ips) {
    Session*& there = by_location_[{ip, address.port}];
    // A session without an id has no other name to be found by.
    if (there == nullptr || there->has_ended() || (there->address().id != kUnknownId && !session.has_ended()))
      there = &session;
  }
}

Session& Switchboard::session_for(const Address& address) {
  const Address& own = caller_.address;
  const bool is_own = address.id == kUnknownId && address.port == own.port &&
                      std::ranges::find_first_of(address.ips, own.ips) != address.ips.end();
  const Address& peer = is_own ? own : address;
  const auto end = ends_.find(peer.id);
  Session* session = end == ends_.end() || by_id_.contains(peer.id) ? find(peer) : nullptr;
  if (session == nullptr) {
    session = sessions_.emplace_back(make_session_(*this, peer)).get();
    if (end != ends_.end()) session->begin_ended(end->second);
  }
  file(*session, peer);
  return *session;
}

Session& Switchboard::identify(Session& session, const Address& peer) {
  Session& owner = by_id_.contains(peer.id) || ends_.contains(peer.id) ? session_for(peer) : session;
  file(owner, peer);
  if (&owner != &session) {
    for (auto& [location, there] : by_location_) {
      if (there == &session) there = &owner;
    }
    nameless_.erase(&session);
    session.merge_into(owner);
  } else if (peer.id == caller_.address.id) {
    session.turn_out_to_be_self();
  }
  owner.connect();
  return owner;
}

void Switchboard::reserve_for(Session& session) {
  file(session, session.address());
  is_reserved_ = true;
}

void Switchboard::sweep(const std::function<bool(const Session&)>& is_needed) {
  const auto is_swept = [&](const Session& session) {
    return (session.has_ended() || session.state() == Session::State::kIdle) && !is_needed(session);
  };
  for (const auto& session : sessions_) {
    if (session->has_ended() && is_swept(*session)) remember_end(*session);
  }
  std::erase_if(by_id_, [&](const auto& entry) { return is_swept(*entry.second); });
  std::erase_if(by_location_, [&](const auto& entry) { return is_swept(*entry.second); });
  std::erase_if(nameless_, [&](const Session* session) { return is_swept(*session); });
  std::erase_if(sessions_, [&](const auto& session) { return is_swept(*session); });
}

void Switchboard::remember_end(const Session& session) {
  const EndpointId id = session.address().id;
  if (id == kUnknownId || !ends_.emplace(id, session.cause()).second) return;
  ends_in_order_.push_back(id);
  if (ends_in_order_.size() <= kMostRememberedEnds) return;
  ends_.erase(ends_in_order_.front());
  ends_in_order_.pop_front();
}

void Switchboard::on_admitted(Call& call) {
  Session* const session = find(call.request.sender);
  const Verdict verdict = judge(call.request, session);
  // A known peer's later hellos are not filed, or it could advertise new IPs without end.
  const bool is_filed = session != nullptr && session->epoch() != 0;
  if (verdict == Verdict::kAccepted)
    return (is_filed ? *session : session_for(call.request.sender)).take_call(call);
  // It is hung up on either way.
  std::ignore = call.answer({.verdict = verdict,
                             .sender = caller_.address,
                             .terms = {.epoch = session != nullptr ? session->epoch() : 0}});
}

Verdict Switchboard::judge(const Hello& request, Session* session) const {
  if (request.sender.id == caller_.address.id) return Verdict::kDuplicate;
  if (ends_.contains(request.sender.id)) return Verdict::kEnded;
  if (session != nullptr) return session->judge(request);
  if (is_reserved_ || request.terms.accepted != 0) return Verdict::kEnded;
  if (!has_room_()) return Verdict::kTryAgain;
  return may_be_dialling(request.sender) ? Verdict::kDuplicate : Verdict::kAccepted;
}

// We may be calling this very peer by an IP that it does not advertise. Both answers will name their
// senders, and the next calls then cross between known ids.
bool Switchboard::may_be_dialling(const Address& peer) const {
  // All are asked, so that they lose patience together.
  return std::ranges::count_if(nameless_, [&](Session* session) { return session->may_be_dialling(peer); }) >
         0;
}

}  // namespace tether
