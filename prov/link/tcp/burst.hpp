// Lets the kernel join the frames that are sent between two polls into few segments.
//
// Nagle's algorithm is on while a burst lasts. What it holds back is in the kernel already, and leaves at the
// sender's next poll or with the next acknowledgement, which a receiver that is polling sends within
// tens of microseconds.
#pragma once

#include "worker/event_loop.hpp"

namespace tether {

class Burst {
 public:
  Burst(EventLoop& loop, int socket) : loop_(loop), socket_(socket) {}

  // Before each frame. True if it is part of a burst; hold() must then follow it.
  bool takes_frame(size_t length);
  void hold();
  // Sends what is held back. It is also for a new socket.
  void release();
  // Before the socket is closed.
  void stop() {
    release();
    ask_.cancel();
  }

  // For the receiver of a burst's frame.
  void expect_more();

 private:
  void ask_for_the_rest();

  EventLoop& loop_;
  int socket_;
  uint32_t pass_ = 0;    // of the event loop, at the latest frame
  uint32_t frames_ = 0;  // since that pass began
  bool follows_long_burst_ = false;
  bool is_holding_ = true;
  Task release_{Callback<>::to<&Burst::release>(this)};
  Task ask_{Callback<>::to<&Burst::ask_for_the_rest>(this)};
};

}  // namespace tether
