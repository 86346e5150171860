// The thread of FI_PROGRESS_AUTO, which polls a domain's workers while the application does not.
#pragma once

#include <thread>

#include "worker/poll_set.hpp"

namespace tether {

class ProgressThread : boost::noncopyable {
 public:
  static Result<std::unique_ptr<ProgressThread>> start();
  ProgressThread() = default;
  ~ProgressThread();

  PollSet<>& workers() { return workers_; }

 private:
  void run();
  bool poll();

  PollSet<> workers_;
  std::atomic<bool> is_closing_ =
      false;  // sequentially consistent: set before the wake-up, read after arming
  std::unique_ptr<std::thread> thread_;
};

}  // namespace tether
