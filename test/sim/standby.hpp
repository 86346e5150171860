// A node's standby thread, as an actor of its own: it takes its turns while the node's program computes.
#pragma once

#include "test/sim/report.hpp"
#include "worker/worker.hpp"

namespace tether::sim {

class StandbyActor final : private Standby, boost::noncopyable {
 public:
  explicit StandbyActor(Worker& worker) : worker_(worker) {
    worker.set_standby(this);
    schedule_.on_program_back(false);
  }
  ~StandbyActor() { worker_.set_standby(nullptr); }

  // `work_due` is when the worker's descriptor would turn readable.
  Time next_due(Time work_due) const { return is_watching_ ? work_due : schedule_.next(); }

  void take_turn() {
    if (is_watching_) return serve();
    const bool is_regular = schedule_.begin_look();
    if (worker_.is_left_alone(is_regular)) serve();
    if (is_regular && !worker_.is_served()) schedule_.look_again();
    REQUIRE(is_watching_ || schedule_.next() != kNever, "the thread neither serves nor looks in again");
  }

 private:
  void serve() {
    count(Total::kStandbyPolls);
    worker_.serve();
  }

  bool watch(Worker& /*worker*/) override {
    REQUIRE(!std::exchange(is_watching_, true), "the thread takes over twice");
    return true;
  }
  void unwatch(Worker& /*worker*/) override {
    REQUIRE(std::exchange(is_watching_, false), "the program takes back what the thread does not have");
  }
  void on_work_left() override { schedule_.on_work_left(); }
  void on_work_taken() override { schedule_.on_work_taken(); }
  void on_program_back(bool was_needed) override { schedule_.on_program_back(was_needed); }

  Worker& worker_;
  LookSchedule schedule_{false};
  bool is_watching_ = false;
};

}  // namespace tether::sim
