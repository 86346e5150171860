// The directory of an endpoint's sessions: finds the one for an address, and answers calls.
#include "session/connection_manager.hpp"

#include <algorithm>
#include <tuple>

namespace tether {

// An end that is forgotten only makes a send to that peer fail later, at the timeout.
constexpr size_t kMostRememberedEnds = 8192;

ConnectionManager::ConnectionManager(EventLoop& loop, BufferPool& buffers, const Params& params,
                                     OpeningCredit credit, MakeSession make_session)
    : budget_(loop, params),
      caller_{loop, buffers, params, credit, budget_, rail_statistics_},
      make_session_(std::move(make_session)),
      acceptor_(loop, params, Purpose::kSession,
                Callback<ConnectionRequest&>::to<&ConnectionManager::on_admitted>(this)) {}

void ConnectionManager::go_live(const Address& own, const Transports& transports, bool admits_anyone,
                                const RdmaPresence& rdma, IncidentLog* incidents) {
  acceptor_.open(own.id, transports, admits_anyone);
  caller_.address = own;
  caller_.transports = transports;
  caller_.rdma = rdma;
  caller_.incidents = incidents;
  if (const Transport* const verbs = transports[LinkKind::kVerbs])
    budget_.limit_by_device(verbs->most_links());
}

// An address with an id names one endpoint. One without names whoever is there now.
Session* ConnectionManager::find(const Address& address) const {
  if (const auto known = by_id_.find(address.id); known != by_id_.end()) return known->second;
  for (const Ip& ip : address.ips) {
    const auto there = by_location_.find({ip, address.port});
    if (there == by_location_.end() || there->second->has_ended()) continue;
    if (address.id == kUnknownId || there->second->address().id == kUnknownId) return there->second;
  }
  return nullptr;
}

Session* ConnectionManager::ended_at(const Address& address) const {
  for (const Ip& ip : address.ips) {
    const auto there = by_location_.find({ip, address.port});
    if (there != by_location_.end() && there->second->has_ended()) return there->second;
  }
  return nullptr;
}

// The latest session with that id. One that was dropped comes back, as ended.
Session* ConnectionManager::recall(const Address& address) {
  if (const auto known = by_id_.find(address.id); known != by_id_.end()) return known->second;
  const auto end = ends_.find(address.id);
  if (end == ends_.end()) return nullptr;
  Session& session = make_session_(address);
  session.begin_ended(end->second.cause, end->second.generation);
  return by_id_[address.id] = &session;
}

void ConnectionManager::forget(const Session& dead) {
  by_id_.erase(dead.address().id);
  ends_.erase(dead.address().id);
}

void ConnectionManager::file(Session& session, const Address& address) {
  if (address.id != kUnknownId) {
    by_id_[address.id] = &session;
    session.learn_id(address.id);
    nameless_.erase({session.address().port, &session});
  } else if (session.address().id == kUnknownId) {
    nameless_.emplace(session.address().port, &session);
  }
  for (const Ip& ip : address.ips) {
    Session*& there = by_location_[{ip, address.port}];
    // A session without an id has no other name to be found by.
    if (there == nullptr || there->has_ended() || (there->address().id != kUnknownId && !session.has_ended()))
      there = &session;
  }
}

Session& ConnectionManager::session_for(const Address& address) {
  const Address& own = caller_.address;
  const bool is_own = address.id == kUnknownId && address.port == own.port &&
                      std::ranges::find_first_of(address.ips, own.ips) != address.ips.end();
  const Address& peer = is_own ? own : address;
  Session* session = recall(peer);
  if (session == nullptr) session = find(peer);
  if (session == nullptr) session = &make_session_(peer);
  file(*session, peer);
  return *session;
}

Session& ConnectionManager::begin_anew(Session& dead, const Address& address) {
  forget(dead);
  Session& next = session_for(address);
  next.follow(dead);
  return next;
}

Session& ConnectionManager::identify(Session& session, const Address& peer) {
  Session* known = recall(peer);
  if (known != nullptr && known->state() == Session::State::kDead && session.may_renew()) {
    forget(*known);
    session.follow(*std::exchange(known, nullptr));
  }
  Session& owner = known != nullptr ? *known : session;
  file(owner, peer);
  if (&owner != &session) {
    for (const Ip& ip : session.address().ips) {
      const auto there = by_location_.find({ip, session.address().port});
      if (there != by_location_.end() && there->second == &session) there->second = &owner;
    }
    nameless_.erase({session.address().port, &session});
    session.merge_into(owner);
  } else if (peer.id == caller_.address.id) {
    session.turn_out_to_be_self();
  }
  owner.connect();
  return owner;
}

void ConnectionManager::reserve_for(Session& session) {
  file(session, session.address());
  is_reserved_ = true;
}

void ConnectionManager::drop(const std::vector<const Session*>& sessions) {
  const std::unordered_set<const Session*> dropped(sessions.begin(), sessions.end());
  for (const Session* session : sessions) {
    if (session->has_ended()) remember_end(*session);
  }
  const auto is_dropped = [&](const auto& entry) { return dropped.contains(entry.second); };
  std::erase_if(by_id_, is_dropped);
  std::erase_if(by_location_, is_dropped);
  std::erase_if(nameless_, is_dropped);
}

void ConnectionManager::remember_end(const Session& session) {
  const EndpointId id = session.address().id;
  const auto latest = by_id_.find(id);
  if (latest == by_id_.end() || latest->second != &session ||
      !ends_.emplace(id, End{session.cause(), session.generation()}).second)
    return;
  ends_in_order_.push_back(id);
  if (ends_in_order_.size() <= kMostRememberedEnds) return;
  ends_.erase(ends_in_order_.front());
  ends_in_order_.pop_front();
}

void ConnectionManager::on_admitted(ConnectionRequest& call) {
  if (call.request.terms.has(Terms::kRail)) return take_rail_call(call);
  const Address& sender = call.request.sender;
  Session* session = recall(sender);
  if (session == nullptr) session = find(sender);
  if (session != nullptr) session->hear(call.request);
  Verdict verdict = judge(call.request, session);
  if (verdict == Verdict::kAccepted) verdict = ask_budget(call, session);
  if (verdict != Verdict::kAccepted) {
    // It is hung up on either way.
    std::ignore = call.answer({.verdict = verdict,
                               .sender = caller_.address,
                               .terms = session != nullptr ? session->terms_of_refusal() : Terms{}});
  } else if (session != nullptr && session->has_ended()) {
    begin_anew(*session, sender).take_call(call);
  } else {
    // A known peer's later hellos are not filed, or it could advertise new IPs without end.
    (session != nullptr && session->epoch() != 0 ? *session : session_for(sender)).take_call(call);
  }
}

// Such a call changes nothing unless it names this endpoint, a peer and the very link that the two have.
void ConnectionManager::take_rail_call(ConnectionRequest& call) {
  const Hello& request = call.request;
  const auto known = request.callee != kUnknownId ? by_id_.find(request.sender.id) : by_id_.end();
  Session* const session = known != by_id_.end() ? known->second : nullptr;
  const bool is_current = session != nullptr && session->generation() == request.terms.generation &&
                          session->epoch() == request.terms.epoch;
  if (Rails* const rails = is_current ? session->rails() : nullptr) return rails->take_call(call);
  std::ignore = call.answer({.verdict = Verdict::kEnded, .sender = caller_.address});
}

Verdict ConnectionManager::ask_budget(const ConnectionRequest& call, const Session* session) {
  if (call.carrier->kind() == LinkKind::kShm)
    return caller_.may_share_memory() ? Verdict::kAccepted : Verdict::kLinkDown;
  const bool has_seat = is_reserved_ || (session != nullptr && session->has_seat());
  return has_seat || budget_.has_room_for_caller() ? Verdict::kAccepted : Verdict::kTryAgain;
}

Verdict ConnectionManager::judge(const Hello& request, Session* session) const {
  if (request.sender.id == caller_.address.id) return Verdict::kDuplicate;
  if (session != nullptr) return session->judge(request);
  if (is_reserved_ || request.terms.accepted != 0 || request.terms.has(Terms::kGoodbye))
    return Verdict::kEnded;
  if (!has_room_()) return Verdict::kNoRoom;
  return may_be_dialling(request.sender) ? Verdict::kDuplicate : Verdict::kAccepted;
}

// We may be calling this very peer by an IP that it does not advertise. Both answers will name their
// senders, and the next calls then cross between known ids.
bool ConnectionManager::may_be_dialling(const Address& peer) const {
  // All are asked, so that they lose patience together.
  bool may_be = false;
  for (auto entry = nameless_.lower_bound({peer.port, nullptr});
       entry != nameless_.end() && entry->first == peer.port; ++entry)
    may_be |= entry->second->may_be_dialling();
  return may_be;
}

}  // namespace tether
