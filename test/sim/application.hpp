// The program on one node: posts its share of the load at its own pace, and closes when it is told to.
#pragma once

#include "test/sim/judge.hpp"

namespace tether::sim {

class Application {
 public:
  Application(Node& node, Load& load, Judge& judge) : node_(node), load_(load), judge_(judge) {}

  Time next_due() const;
  // Between polls. False once it has closed.
  bool act();
  // Something that it may have been waiting for has changed.
  void stir() { next_post_ = next_receive_ = now(); }
  void close();
  bool is_closing() const { return next_close_.has_value(); }
  // Cancels the receives that are left, and takes the messages that are.
  void tidy_up();

 private:
  void post_operations();
  void post_receives();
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
  Operation* closing_region_ = nullptr;  // whose region it is
  // kNever: not before the next poll.
  Time next_post_ = now();
  Time next_receive_ = now();
  std::optional<Time> next_close_;
};

}  // namespace tether::sim
