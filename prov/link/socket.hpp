// Stream sockets: opening one, and listening on one.
#pragma once

#include <functional>

#include "link/transport.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// A non-blocking stream socket. Warns, naming the limit, when descriptors have run out.
Result<Fd> open_stream_socket(int family);

bool has_hung_up(int socket);

// A descriptor that is held back, so that a process which has run out can still take a call to say so.
class SpareDescriptor {
 public:
  void acquire();
  bool release() { return std::exchange(descriptor_, {}).valid(); }

 private:
  Fd descriptor_;
};

// `socket` is bound. Callers then wait in the kernel until a Listener takes them.
Status listen_on(const Fd& socket);

class Listener {
 public:
  // It takes the socket, unless it fails.
  using Handler = std::function<Status(Fd&)>;

  // `socket` listens.
  static Result<std::unique_ptr<Listener>> open(EventLoop& loop, Fd socket, SpareDescriptor& spare,
                                                Handler handler);
  Listener(EventLoop& loop, Fd socket, SpareDescriptor& spare, Handler handler);

 private:
  void on_ready(uint32_t events);
  Fd accept();
  Status hand_over(Fd& socket);
  void refuse_a_call(Status cause);
  void resume();

  EventLoop& loop_;
  Watch watch_;
  SpareDescriptor& spare_;
  Handler handler_;
  Task resume_{Callback<>::to<&Listener::resume>(this)};
};

}  // namespace tether
