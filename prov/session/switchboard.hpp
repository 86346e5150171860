// An endpoint's sessions: finds the one for an address, and answers calls.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "session/session.hpp"

namespace tether {

class Switchboard final : public CallSink {
 public:
  using MakeSession = std::function<std::unique_ptr<Session>(Switchboard&, const Address&)>;

  Switchboard(Reactor& reactor, Duration timeout, MakeSession make_session);

  // Before the first poll. With `admits_anyone`, host and port suffice to get in; without, a caller must
  // know our id.
  void go_live(const Address& own, const Transports& transports, bool admits_anyone);
  const Caller& caller() const { return caller_; }

  // Makes one if there is none.
  Session& session_for(const Address& address);
  // A session's peer has said who it is. Gives that peer's one session, into which `session` may merge.
  Session& identify(Session& session, const Address& peer);
  const std::vector<std::unique_ptr<Session>>& sessions() const { return sessions_; }

  void on_call(std::unique_ptr<Carrier> carrier) override;

 private:
  // A connection whose hello has yet to arrive.
  class Call final : public CarrierSink {
   public:
    Call(Switchboard& switchboard, std::unique_ptr<Carrier> carrier)
        : switchboard_(switchboard), carrier_(std::move(carrier)) {}

    Status listen(std::list<Call>::iterator place);

   private:
    void on_open() override {}
    void on_hello(const WireHello& wire) override;
    void on_broken(Status /*status*/) override { switchboard_.calls_.erase(place_); }

    Switchboard& switchboard_;
    std::unique_ptr<Carrier> carrier_;
    std::list<Call>::iterator place_;
  };

  Session* find(const Address& address) const;
  void file(Session& session, const Address& address);
  void answer(const Hello& hello, Carrier& carrier);
  Verdict judge(const Hello& hello, LinkKind kind) const;
  bool may_be_dialling(const Address& peer) const;

  Caller caller_;
  bool admits_anyone_ = false;
  MakeSession make_session_;
  std::vector<std::unique_ptr<Session>> sessions_;
  std::unordered_map<EndpointId, Session*> by_id_;
  std::map<Location, Session*> by_location_;  // the latest there
  std::list<Call> calls_;
};

}  // namespace tether
