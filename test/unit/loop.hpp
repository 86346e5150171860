// An event loop for a test that needs no worker.
#pragma once

#include "worker/event_loop.hpp"

namespace tether {

inline std::unique_ptr<EventLoop> open_loop() {
  return std::make_unique<EventLoop>(Fd(epoll_create1(EPOLL_CLOEXEC)));
}

}  // namespace tether
