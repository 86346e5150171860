// An endpoint's sessions: finds the one for an address, and answers calls.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "session/session.hpp"

namespace tether {

class Switchboard {
 public:
  using MakeSession = std::function<std::unique_ptr<Session>(Switchboard&, const Address&)>;

  // `params` must outlive it.
  Switchboard(Reactor& reactor, const Params& params, OpeningCredit credit, MakeSession make_session);

  // While `has_room` says no, new peers are told to call again.
  void ask_for_room(std::function<bool()> has_room) { has_room_ = std::move(has_room); }
  // Before the first poll. See Door::open().
  void go_live(const Address& own, const Transports& transports, bool admits_anyone);
  const Caller& caller() const { return caller_; }
  Door& door() { return door_; }

  Session* find(const Address& address) const;
  // Makes one if there is none.
  Session& session_for(const Address& address);
  // A session's peer has said who it is. Gives that peer's one session, into which `session` may merge.
  Session& identify(Session& session, const Address& peer);
  // For an endpoint whose one session is an accepted connection: no other peer gets in.
  void reserve_for(Session& session);

  const std::vector<std::unique_ptr<Session>>& sessions() const { return sessions_; }
  // Destroys the sessions that are idle or have ended, unless `is_needed`. The latest ends are remembered.
  void sweep(const std::function<bool(const Session&)>& is_needed);

 private:
  void file(Session& session, const Address& address);
  void remember_end(const Session& session);
  void on_admitted(Call& call);
  Verdict judge(const Hello& request, Session* session) const;
  bool may_be_dialling(const Address& peer) const;

  Caller caller_;
  MakeSession make_session_;
  std::function<bool()> has_room_ = [] { return true; };
  std::vector<std::unique_ptr<Session>> sessions_;
  std::unordered_map<EndpointId, Session*> by_id_;
  std::map<Location, Session*> by_location_;     // the latest there
  std::unordered_set<Session*> nameless_;        // whose peer's id is not known yet
  std::unordered_map<EndpointId, Status> ends_;  // of sessions that were swept
  std::deque<EndpointId> ends_in_order_;
  bool is_reserved_ = false;
  Door door_;
};

}  // namespace tether
