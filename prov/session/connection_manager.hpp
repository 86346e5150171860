// The directory of an endpoint's sessions: finds the one for an address, and answers calls.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "session/session.hpp"

namespace tether {

class ConnectionManager {
 public:
  // The session belongs to its maker, who calls drop() before destroying it.
  using MakeSession = std::function<Session&(const Address&)>;

  // `params` must outlive it.
  ConnectionManager(EventLoop& loop, BufferPool& buffers, const Params& params, OpeningCredit credit,
                    MakeSession make_session);

  // While `has_room` says no, new peers are turned away. They call again until their timeout.
  void ask_for_room(std::function<bool()> has_room) { has_room_ = std::move(has_room); }
  // Before the first poll. See Acceptor::open().
  void go_live(const Address& own, const Transports& transports, bool admits_anyone,
               const RdmaPresence& rdma = {}, IncidentLog* incidents = nullptr);
  const Caller& caller() const { return caller_; }
  Acceptor& acceptor() { return acceptor_; }
  Ledger& ledger() { return ledger_; }
  PerLinkKind<Statistics> statistics() const { return ledger_.sum(); }

  const RailTable& rail_statistics() const { return rail_statistics_; }
  size_t session_count() const { return by_id_.size(); }

  Session* find(const Address& address) const;
  // The latest session at a bare host and port, if it has ended.
  Session* ended_at(const Address& address) const;
  // Makes one if there is none. For an id it may give one that has ended.
  Session& session_for(const Address& address);
  // The next session with the peer of `dead`, which is at `address`.
  Session& begin_anew(Session& dead, const Address& address);
  // A session's peer has said who it is. Gives that peer's one session, into which `session` may merge.
  Session& identify(Session& session, const Address& peer);
  // For an endpoint whose one session is an accepted connection: no other peer gets in.
  void reserve_for(Session& session);

  // For sessions that are idle or have ended. The latest ends are remembered.
  void drop(const std::vector<const Session*>& sessions);

 private:
  // What is kept of a session that was dropped.
  struct End {
    Status cause;
    uint16_t generation;
  };

  Session* recall(const Address& address);
  void forget(const Session& dead);
  void file(Session& session, const Address& address);
  void remember_end(const Session& session);
  void on_admitted(ConnectionRequest& call);
  void take_rail_call(ConnectionRequest& call);
  Verdict judge(const Hello& request, Session* session) const;
  Verdict ask_budget(const ConnectionRequest& call, const Session* session);
  bool may_be_dialling(const Address& peer) const;

  LinkBudget budget_;
  RailTable rail_statistics_;
  Caller caller_;
  MakeSession make_session_;
  std::function<bool()> has_room_ = [] { return true; };
  Ledger ledger_;
  std::unordered_map<EndpointId, Session*> by_id_;
  std::map<Location, Session*> by_location_;          // the latest there
  std::set<std::pair<uint16_t, Session*>> nameless_;  // whose peer's id is not known yet, by its port
  std::unordered_map<EndpointId, End> ends_;
  std::deque<EndpointId> ends_in_order_;
  bool is_reserved_ = false;
  Acceptor acceptor_;
};

}  // namespace tether
