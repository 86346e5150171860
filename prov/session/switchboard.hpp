// An endpoint's sessions: finds the one for an address, and answers calls.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "session/door.hpp"
#include "session/session.hpp"

namespace tether {

class Switchboard {
 public:
  using MakeSession = std::function<std::unique_ptr<Session>(Switchboard&, const Address&)>;

  Switchboard(Reactor& reactor, Duration timeout, MakeSession make_session);

  // Before the first poll. See Door::open().
  void go_live(const Address& own, const Transports& transports, bool admits_anyone);
  const Caller& caller() const { return caller_; }

  Session* find(const Address& address) const;
  // Makes one if there is none.
  Session& session_for(const Address& address);
  // A session's peer has said who it is. Gives that peer's one session, into which `session` may merge.
  Session& identify(Session& session, const Address& peer);
  const std::vector<std::unique_ptr<Session>>& sessions() const { return sessions_; }

  Door& door() { return door_; }
  // For an endpoint whose one session is a connection.
  void set_request_data(const PrivateData& data);

 private:
  void file(Session& session, const Address& address);
  void answer(const Hello& hello, std::unique_ptr<Carrier>& carrier);
  Verdict judge(const Hello& hello) const;
  bool may_be_dialling(const Address& peer) const;

  Caller caller_;
  MakeSession make_session_;
  std::vector<std::unique_ptr<Session>> sessions_;
  std::unordered_map<EndpointId, Session*> by_id_;
  std::map<Location, Session*> by_location_;  // the latest there
  std::unordered_set<Session*> nameless_;     // whose peer's id is not known yet
  Door door_{Purpose::kSession, Door::Handler::to<&Switchboard::answer>(this)};
};

}  // namespace tether
