// The faults of the network and the hosts. A packet or an allocation sets off each passing one, so that they
// fall where the protocol is busy.
#pragma once

#include "test/sim/plan.hpp"
#include "test/sim/wire.hpp"

namespace tether::sim {

class Net;

class Weather {
 public:
  explicit Weather(Net& net) : net_(net) {}

  void start_storm();
  void start_shortages();
  void end_storm() { faults_left_ = shortages_left_ = 0; }
  // Whether every passing fault is over, and no other will come.
  bool is_calm() const { return !is_stormy() && !is_short_of_memory() && now() > calm_at_; }
  // When the faults so far are over.
  Time calm_at() const { return calm_at_; }
  bool has_closed_a_path() const { return has_closed_a_path_; }

  // `sender` has just added it to the input of the other end.
  void on_packet(End& sender);
  // True when the application is to cut a link of its own.
  bool tempts_application();

  // Before each call into the provider.
  void on_call_by(Host& host);
  bool refuses_allocation();

  // Each lasts for longer than any timeout. The first gives the time at which the nodes wake.
  Time suspend_all();
  void suspend(Host& host);

  // These two lie between the victim and the others.
  void start_outage(Time end);
  void narrow_the_path() { is_path_narrow_ = true; }
  void heal();
  bool has_outage(size_t site, size_t other, LinkKind kind) const;
  // Before that many bytes leave `sender` in one piece.
  void on_frame(End& sender, size_t length);

 private:
  bool is_stormy() const { return faults_left_ > 0 && now() < storm_ends_at_; }
  bool is_short_of_memory() const { return shortages_left_ > 0 && now() < shortages_end_at_; }
  bool leads_to_victim(size_t site, size_t other) const;
  Time after_a_while();
  Time after_the_timeouts();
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
  Time outage_ends_at_;
  bool is_path_narrow_ = false;
  size_t shortages_left_ = 0;
  Time shortages_end_at_ = kNever;
  size_t refusals_left_ = 0;  // in this shortage, which ends with the call at the latest
  Host* running_ = nullptr;
  bool has_closed_a_path_ = false;

  struct SentHello {
    const End* sender;
    Packet packet;
  };
  std::vector<SentHello> requests_;
};

}  // namespace tether::sim
