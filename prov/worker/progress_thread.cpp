// The thread of FI_PROGRESS_AUTO, which polls a domain's workers while the application does not.
#include "worker/progress_thread.hpp"

namespace tether {

Result<std::unique_ptr<ProgressThread>> ProgressThread::start() {
  auto progress = std::make_unique<ProgressThread>();
  if (const Status status = progress->workers_.wait_object().open(FI_WAIT_FD); !status.ok()) return status;
  progress->thread_ = start_thread(Callback<>::to<&ProgressThread::run>(progress.get()));
  return progress;
}

ProgressThread::~ProgressThread() {
  is_closing_ = true;
  workers_.wait_object().signal();
  if (thread_) thread_->join();
}

void ProgressThread::run() {
  while (!is_closing_) {
    // While the application polls, being woken for each message would only slow both sides down.
    if (poll()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    } else if (workers_.arm() && !is_closing_) {
      workers_.wait_object().sleep();
    } else {
      std::this_thread::yield();
    }
  }
}

// Gives whether the application has polled since the last time.
bool ProgressThread::poll() {
  bool application_polls = false;
  workers_.for_each([&](PollSet<>::Member& member) {
    if (member.worker->take_was_polled()) {
      application_polls = true;
      workers_.wait_object().wake();
    }
    workers_.poll(member);
    member.worker->take_was_polled();  // that poll was ours
  });
  return application_polls;
}

}  // namespace tether
