// What a worker asks of its progress thread, and when that thread looks in.
#pragma once

#include <algorithm>

#include "base/clock.hpp"

namespace tether {

class Worker;

// Each is called under the worker's lock.
class Standby {
 public:
  // From here until unwatch(), the worker is served whenever its descriptor is readable. False if it cannot
  // be.
  virtual bool watch(Worker& worker) = 0;
  virtual void unwatch(Worker& worker) = 0;
  // A call has left work behind, and the program may see no reason to poll for it.
  virtual void on_work_left() = 0;
  // The program has polled for it after all.
  virtual void on_work_taken() = 0;
  // The program polls a worker that was served.
  virtual void on_program_back(bool was_needed) = 0;

 protected:
  ~Standby() = default;
};

// The looks come less often for as long as the program polls, and sooner once the thread has been needed.
class LookSchedule {
 public:
  explicit LookSchedule(bool is_automatic) : longest_(is_automatic ? kShortest : kLongest) {}

  Time next() const { return std::min(regular_, extra_); }
  void on_work_left() {
    ++workers_with_work_;
    extra_ = std::min(extra_, now() + kShortest);
  }
  void on_work_taken() {
    if (workers_with_work_ > 0) --workers_with_work_;
    if (workers_with_work_ == 0) extra_ = kNever;
  }
  void on_program_back(bool was_needed) {
    if (was_needed) period_ = kShortest;
    regular_ = std::min(regular_, now() + period_);
  }

  // False for an extra look, which is only for the workers that have work left.
  bool begin_look() {
    workers_with_work_ = 0;
    extra_ = kNever;
    if (now() < regular_) return false;
    regular_ = kNever;
    return true;
  }
  // After a regular look that has left some worker to the program. Otherwise no look is needed until it is
  // back.
  void look_again() {
    period_ = std::min(2 * period_, longest_);
    regular_ = std::min(regular_, now() + period_);
  }

 private:
  static constexpr Duration kShortest = std::chrono::milliseconds(1);
  // That is under 50 looks a second, and two of them take under 50 ms.
  static constexpr Duration kLongest = std::chrono::milliseconds(21);

  Duration longest_;
  Duration period_ = longest_;
  Time regular_ = kNever;
  Time extra_ = kNever;
  size_t workers_with_work_ = 0;  // that have asked for that look
};

}  // namespace tether
