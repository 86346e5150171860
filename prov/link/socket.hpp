// What the transports that start from a stream socket share: listening, and carrying the hellos.
#pragma once

#include <functional>

#include "link/reactor.hpp"
#include "link/transport.hpp"

namespace tether {

// A non-blocking stream socket. Warns, naming the limit, when descriptors have run out.
Result<Fd> open_stream_socket(int family);

// A descriptor that is held back, so that a process which has run out can still take a call to say so.
class SpareDescriptor {
 public:
  void acquire();
  bool release() { return std::exchange(descriptor_, {}).valid(); }

 private:
  Fd descriptor_;
};

class Listener {
 public:
  // It takes the socket, unless it fails.
  using Handler = std::function<Status(Fd&)>;

  // `socket` is bound.
  static Result<std::unique_ptr<Listener>> open(Reactor& reactor, Fd socket, SpareDescriptor& spare,
                                                Handler handler);
  Listener(Reactor& reactor, Fd socket, SpareDescriptor& spare, Handler handler);

 private:
  void on_ready(uint32_t events);
  Fd accept();
  Status hand_over(Fd& socket);
  void refuse_a_call(Status cause);
  void resume();

  Reactor& reactor_;
  Watch watch_;
  SpareDescriptor& spare_;
  Handler handler_;
  Task resume_{Callback<>::to<&Listener::resume>(this)};
};

class SocketCarrier : public Carrier {
 public:
  Status attach(CarrierSink& sink) final;
  Fd release_socket() { return watch_.release(); }

 protected:
  SocketCarrier(Reactor& reactor, Fd&& socket, bool dialled);

  bool dialled() const { return dialled_; }
  int fd() const { return watch_.fd(); }
  // The outcome of sending a hello, which a new socket takes whole. A hang-up is left for the reader to
  // find, since a verdict may precede it.
  static Status sent_whole(ssize_t sent);

 private:
  // As recv(2). It must not read past `room`: frames follow the hello.
  virtual ssize_t receive(MutableBytes room) = 0;
  void on_ready(uint32_t events);
  Status finish_connecting();

  Reactor& reactor_;
  Watch watch_;
  CarrierSink* sink_ = nullptr;
  bool dialled_;
  bool connecting_;
  WireHello hello_{};
  size_t received_ = 0;
};

}  // namespace tether
