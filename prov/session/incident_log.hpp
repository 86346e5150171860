// The lines that tell a job's owner which link has failed: one for the first incident of a kind on an
// interface, and one for all its repeats in each of the ever longer spells that follow.
#pragma once

#include <map>
#include <set>

#include "base/fd.hpp"
#include "link/transport.hpp"
#include "worker/event_loop.hpp"

namespace tether {

struct Incident {
  enum class Kind { kOutage, kFailover, kReturn, kDamage };

  Kind kind;
  Exit exit;
  std::string peer;
  std::string detail;
  Time time = now();
};

// A worker's.
class IncidentLog : boost::noncopyable {
 public:
  explicit IncidentLog(EventLoop& loop);
  ~IncidentLog();

  void add(Incident incident);

 private:
  struct Spell {
    Duration length;
    Time end = {};
    Fd floor = {};  // while it is held, the job's other ranks on this host say nothing of this
    size_t repeats = 0;
    std::set<std::string> peers = {};
    Incident latest = {};
  };

  void end_spells();
  void sum_up(Spell& spell) const;
  bool takes_floor(Spell& spell, const Incident& incident) const;
  void say(const Incident& incident, const std::string& counts) const;

  EventLoop& loop_;
  std::optional<uint64_t> rank_;
  std::map<std::tuple<Incident::Kind, LinkKind, std::string>, Spell> spells_;
  Task end_spells_{Callback<>::to<&IncidentLog::end_spells>(this)};
};

}  // namespace tether
