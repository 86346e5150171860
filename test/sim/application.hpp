// The program on one node: posts its share of the load at its own pace, and closes when it is told to.
#pragma once

#include "test/sim/judge.hpp"

namespace tether::sim {

class Application {
 public:
  Application(Node& node, Load& load, Judge& judge) : node_(node), load_(load), judge_(judge) {}

  Time next_due() const;
  // It then makes no call, and does not poll.
  bool is_computing() const { return computes_until_ > now(); }
  // Between polls. False once it has closed.
  bool act();
  // Something that it may have been waiting for has changed.
  void stir() { next_post_ = next_receive_ = now(); }
  void begin_sequel();
  // With `says_goodbye` false, it exits without closing.
  void close(bool says_goodbye = true);
  bool is_closing() const { return next_close_.has_value(); }
  // Takes the messages that no receive is left for. False if there is none.
  bool take_leftovers();
  // The same, after it has cancelled the receives that are left.
  void tidy_up();

 private:
  bool wind_down();
  bool may_begin(const Operation& operation, size_t other);
  void post_operations();
  void post_receives();
  bool awaits_latest_receive() const;
  bool post(Receive& receive);
  bool peek(Receive& receive);
  void take_claimed();
  void take_back_latest();
  void close_a_region();
  void cut_a_link();
  void cancel(Receive& receive);

  Node& node_;
  Load& load_;
  Judge& judge_;
  size_t operation_ = 0;
  size_t receive_ = 0;
  Operation* latest_operation_ = nullptr;
  const Receive* latest_receive_ = nullptr;
  Receive* claim_ = nullptr;  // that it has yet to take
  size_t vain_peeks_ = 0;
  bool is_in_sequel_ = false;
  std::array<bool, kMostNodes> has_met_again_{};
  bool says_goodbye_ = true;
  Operation* closing_region_ = nullptr;  // whose region it is
  // kNever: not before the next poll.
  Time next_post_ = now();
  Time next_receive_ = now();
  Time next_claim_ = kNever;
  std::optional<Time> next_close_;
  std::optional<Time> computes_until_;
  size_t spells_ = 0;
};

}  // namespace tether::sim
