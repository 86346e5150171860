// A connection as two kernels keep it: packets on their way, packets that nobody has read, and its end.
#pragma once

#include <list>
#include <vector>

#include "base/clock.hpp"
#include "base/ip.hpp"
#include "link/transport.hpp"

namespace tether::sim {

class Host;

struct Packet {
  enum Kind { kHello, kFrame, kBulk, kBadPrefix, kHangUp };

  Kind kind;
  std::vector<std::byte> bytes = {};
  uint64_t label = 0;
  size_t left = 0;  // of its bulk frame, with these bytes
  Time arrival = {};
  bool is_damaged = false;
};

// The carrier or the link that has an end.
class EndUser {
 public:
  virtual void serve() = 0;

 protected:
  ~EndUser() = default;
};

struct Exposure {
  RemoteKey key;
  Bytes memory;
};

// It lasts until the run is over, so the other end can always look at it.
struct End {
  void wake(Time time) { due = std::min(due, time); }
  // For the next packet, or the break.
  void wake_for_input();
  bool has_arrival() const { return !input.empty() && input.front().arrival <= now(); }
  bool is_broken() const { return breaks_at <= now(); }
  bool has_room() const { return other->input.size() < window; }

  void send(Packet packet);
  Packet take();
  // Loses what is still on its way here, and all that follows.
  void deafen();
  // Its user hears of it at `time`, after what has arrived.
  void break_at(Time time, Status why);
  void hang_up();

  Host& host;
  LinkKind kind;
  size_t wire;  // a number for the trace, and for keys
  Ip ip = {};
  uint32_t exit = 0;  // the number of the place that it leaves from
  bool is_rail = false;
  End* other = nullptr;  // itself in a loop, and null for a dial that reaches no node
  size_t window = 0;     // packets
  Duration latency = {};

  std::list<Packet> input = {};
  Time last_arrival = {};
  bool is_deaf = false;
  bool is_closed = false;
  bool was_spoilt = false;  // its own side had to drop the input: for damage, or at the application's wish
  bool took_all_for_safe = false;
  Time breaks_at = kNever;
  Status cause = {};

  ListenerSink* listener = nullptr;  // until the call is accepted
  EndUser* user = nullptr;
  Time due = kNever;
  std::vector<Exposure> exposures = {};
  size_t tokens = 0;  // that its link holds
};

}  // namespace tether::sim
