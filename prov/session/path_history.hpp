// What has become of the interfaces that lead to one peer, and which of it is an incident.
//
// A link also breaks when its peer exits, or moves to a better one. So a break counts as an outage only once
// the peer is seen again, or has had time to turn out dead. A reset is what an exit looks like, and gets
// longer.
#pragma once

#include <vector>

#include "session/attempt.hpp"
#include "session/incident_log.hpp"

namespace tether {

class PathHistory : boost::noncopyable {
 public:
  PathHistory(const Caller& caller, const Address& peer) : caller_(caller), peer_(peer) {}

  // `is_first_port`: the link is on the RDMA port that the session moves back to.
  void on_link(const Exit& exit, bool is_first_port);
  void on_link_lost(const Exit& exit, Status cause, bool can_call);
  void on_use(const Exit& exit);
  void on_rail_lost(const Exit& exit, Status cause);
  void on_damage(const Exit& exit);
  void on_long_wait() { say_outages(); }
  // What has not been said by now is no news.
  void end();

  // Those that have had an outage, and have carried nothing since.
  std::vector<Exit> down() const;

 private:
  struct Break {
    Exit exit;
    Status cause;
    Time time;
    bool is_said = false;
  };

  void add_break(const Exit& exit, Status cause, bool has_deadline);
  void say_outages();
  void await_sign_of_death();
  void on_deadline();
  template <class Detail>
  void say(Incident::Kind kind, const Exit& exit, Detail detail, Time time = now()) const;

  const Caller& caller_;
  const Address& peer_;
  std::vector<Break> breaks_;        // one for each exit at most
  std::optional<size_t> of_stream_;  // the break for which the session has yet to find another link
  bool has_waited_again_ = false;
  Task deadline_{Callback<>::to<&PathHistory::on_deadline>(this)};
};

}  // namespace tether
