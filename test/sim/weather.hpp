// The passing faults, each set off by a packet, so that they fall where the protocol is busy.
#pragma once

#include "test/sim/plan.hpp"
#include "test/sim/wire.hpp"

namespace tether::sim {

class Net;

class Weather {
 public:
  explicit Weather(Net& net) : net_(net) {}

  void start_storm();
  void end_storm() { faults_left_ = 0; }
  // Whether every passing fault is over, and no other will come.
  bool is_calm() const { return !is_stormy() && now() > calm_at_; }
  bool has_paused_for_long() const { return has_paused_for_long_; }
  bool has_closed_a_path() const { return has_closed_a_path_; }

  // `sender` has just added it to the input of the other end.
  void on_packet(End& sender);
  // True when the application is to cut a link of its own.
  bool tempts_application();
  void cut_off_for_good(size_t site);

 private:
  bool is_stormy() const { return faults_left_ > 0 && now() < storm_ends_at_; }
  Time after_a_while();
  void cut(End& end, bool both_ways);
  void stall(End& receiver);
  void flip(End& receiver);
  void black_out(const Ip& ip);
  void repeat_hello();
  void pause(Host& host);

  Net& net_;
  size_t faults_left_ = 0;
  Time storm_ends_at_;
  Time calm_at_;
  bool has_paused_for_long_ = false;
  bool has_closed_a_path_ = false;

  struct SentHello {
    const End* sender;
    Packet packet;
  };
  std::vector<SentHello> requests_;
};

}  // namespace tether::sim
