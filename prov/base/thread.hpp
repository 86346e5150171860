// Threads of our own, and the signals that a thread holds back.
#pragma once

#include <pthread.h>

#include <atomic>
#include <boost/core/noncopyable.hpp>
#include <csignal>
#include <exception>
#include <memory>
#include <thread>

#include "base/callback.hpp"
#include "base/cancellation.hpp"

namespace tether {

// Blocks every signal but those that the thread's own instructions raise. The kernel kills a process for one
// of those that is blocked, though the program has a handler, such as a garbage collector's write barrier.
class BlockedSignals : boost::noncopyable {
 public:
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  const sigset_t& mask_before() const { return before_; }

 private:
  sigset_t before_{};
};

// It starts with signals blocked, so that the application's signals go to the application's threads. And it
// has started when this returns: a starting thread allocates, and under an allocator without fork handlers,
// such as ASan's, a fork just then would leave the child a lock that nobody opens.
inline std::unique_ptr<std::thread> start_thread(const char* name, Callback<> body) {
  const BlockedSignals blocked;
  const NoCancellation no_cancellation;
  std::atomic<bool> has_started = false;
  auto thread = std::make_unique<std::thread>([name, body, &has_started] {
    pthread_setname_np(pthread_self(), name);
    // A plugin's thread-local data is allocated at its first use, and a failure then ends the process. That
    // use must not be the throwing of bad_alloc.
    [[maybe_unused]] const volatile int exceptions = std::uncaught_exceptions();
    has_started = true;
    body();
  });
  while (!has_started) std::this_thread::sleep_for(std::chrono::microseconds(20));
  return thread;
}

}  // namespace tether
