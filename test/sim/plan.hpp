// What a seed decides before its run starts: the nodes, their settings, and what will befall them.
#pragma once

#include <vector>

#include "base/params.hpp"
#include "test/sim/system.hpp"

namespace tether::sim {

// Passing faults start within the storm, and each is over within kLongestFault. Together with a dial that
// then has to time out, that stays below the least timeout of a run that has any.
inline constexpr Duration kStorm = 3s;
inline constexpr Duration kLongestFault = 1s;

// No link's own eager limit is lower than the first, and no setting is higher than the second.
inline constexpr size_t kLeastEager = 128;
inline constexpr size_t kMostEager = 400;
inline constexpr size_t kLongestTransfer = 1500;

// What befalls the victim, once in a run.
enum class Fate {
  kNone,
  kDeath,
  kClose,
  kExit,           // without closing
  kLastingOutage,  // it outlasts every deadline
  kNarrowPath,     // handshakes pass, and long frames do not
  kShortOutage,    // it heals before any deadline
  kIdleOutage,     // it outlasts the timeouts, but nobody who is awake waits for that long
  kSuspension      // of all nodes, for longer than the timeouts, and perhaps with an outage as long
};

// What follows the fate. Each has operations of its own.
enum class Sequel {
  kNone,
  kRestart,  // a new node takes the victim's host and port
  kRenewal,  // the network heals, and each node removes and inserts the addresses of the others
  kMoreWork
};

// What an outage does to a call.
enum class Outage { kSilence, kFirewall, kRdmaDown };

// Where an IP that a node advertises leads.
enum class Route { kHome, kNowhere, kUnroutable, kRefused, kStranger };

// When a node posts its receives.
enum class Pace {
  kEarly,
  kLate,
  kInOrder,
  kLastFirst  // it awaits its last message before it posts any other receive, so its budgets must grow
};

struct NodePlan {
  Params params;
  std::vector<Route> routes;  // at least one leads home
  bool is_behind_nat;         // its calls come from an IP that it does not advertise
  Duration start;
  Pace pace;
  bool directs_receives;
  bool ignores_tags;
  bool packs_untagged;  // into multi-receive buffers
  bool peeks;
  size_t computing_spells;  // it has a standby thread unless this is 0
};

struct Plan {
  static Plan draw();

  bool share_memory(size_t site, size_t other) const {
    return links[LinkKind::kShm] && (site == other || site + other == 1);
  }
  // A restarted victim is one more node, at the victim's site.
  size_t site_of(size_t node) const { return node < sites ? node : victim; }
  bool is_client(size_t node) const { return is_connection && node == 0; }
  size_t follower() const { return (victim + 1) % sites; }
  // Whether one entry of an address table names both.
  bool share_entry(size_t node, size_t other) const {
    return has_bare_addresses ? site_of(node) == site_of(other) : node == other;
  }
  bool ends_victim() const { return fate == Fate::kDeath || fate == Fate::kClose || fate == Fate::kExit; }
  bool cuts_victim_off() const { return fate == Fate::kLastingOutage || fate == Fate::kNarrowPath; }

  size_t sites;
  std::vector<NodePlan> nodes;
  PerLinkKind<bool> links;
  bool is_connection;       // node 0 connects to node 1, as FI_EP_MSG does
  bool has_bare_addresses;  // a host and a port, without the id
  bool may_run_out_of_retransmits;
  bool has_awkward_links;   // they refuse posts, and fail reads
  size_t largest_streamed;  // of its links
  bool has_short_timeouts;
  Duration longest_timeout;
  size_t most_pending;  // the wire fixes it, so it is the same on all nodes
  bool has_rails;
  std::optional<size_t> max_links;  // of the nodes that have a limit
  size_t operations;
  size_t faults;
  size_t packets_per_fault;
  size_t shortages;  // of memory
  size_t allocations_per_shortage;
  Fate fate;
  Sequel sequel;
  Outage outage;
  size_t victim;
  size_t fate_step;
  bool fate_ends_storm;
  std::optional<size_t> follower_step;  // this long after the fate, the victim's neighbour closes
};

}  // namespace tether::sim
