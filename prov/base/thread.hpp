// Threads of our own.
#pragma once

#include <pthread.h>

#include <csignal>
#include <memory>
#include <thread>

#include "base/callback.hpp"

namespace tether {

// It starts with every signal blocked, so that the application's signals go to the application's threads.
inline std::unique_ptr<std::thread> start_thread(Callback<> body) {
  struct BlockedSignals {
    BlockedSignals() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before;
  };
  const BlockedSignals blocked;
  return std::make_unique<std::thread>(body);
}

}  // namespace tether
