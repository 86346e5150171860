// How a worker passes from the program to the progress thread, and back.
#include "worker/worker.hpp"

namespace tether {

void Worker::set_standby(Standby* standby) {
  take_back();
  standby_ = standby;
  loop_.tell_of_work_left(standby != nullptr ? Callback<>::to<&Worker::on_work_left>(this) : Callback<>());
}

void Worker::on_work_left() {
  if (attendance() >= Attendance::kWorkLeft) return;
  set(Attendance::kWorkLeft);
  standby_->on_work_left();
}

bool Worker::is_left_alone(bool is_regular_look) {
  Attendance seen = Attendance::kPolled;
  if (!is_regular_look) return attendance() == Attendance::kWorkLeft;
  return !attendance_.compare_exchange_strong(seen, Attendance::kLookedAt, std::memory_order_relaxed) &&
         seen < Attendance::kServed;
}

void Worker::serve() {
  const Attendance before = attendance();
  if (standby_ == nullptr || before == Attendance::kPolled || before == Attendance::kStopped) return;
  if (before == Attendance::kServed) {
    // They would have woken for what this poll takes, and may want more than a completion, such as room to
    // send.
    const bool had_sleepers = loop_.wake_sleepers();
    was_needed_ = was_needed_ || (!had_sleepers && !loop_.has_alarm_rung());
  } else if (standby_->watch(*this)) {
    set(Attendance::kServed);
    loop_.hand_to_thread();
    if (loop_.has_sleepers()) return;  // its descriptor says already when there is work
  }
  loop_.look_at_every_socket();
  if (!poll_loop() && is_served()) loop_.arm_for_sleepers();
}

// False if it has stopped.
bool Worker::take_back() {
  const Attendance before = attendance();
  if (before == Attendance::kStopped) return false;
  set(Attendance::kPolled);
  if (before == Attendance::kServed) {
    standby_->unwatch(*this);
    loop_.take_from_thread();
    standby_->on_program_back(std::exchange(was_needed_, false));
  }
  if (before == Attendance::kWorkLeft) standby_->on_work_taken();
  return true;
}

void Worker::stop() {
  take_back();
  set(Attendance::kStopped);
}

}  // namespace tether
