// A carrier whose hellos cross a stream socket.
#pragma once

#include "link/transport.hpp"
#include "worker/event_loop.hpp"

namespace tether {

class SocketCarrier : public Carrier {
 public:
  Status attach(CarrierSink& sink) final;
  Fd release_socket() { return watch_.release(); }

 protected:
  // The caller keeps `socket` if there is no memory for the carrier. Subclasses must take it by reference
  // too, since g++ 11 makes the arguments of a new-expression before it allocates.
  SocketCarrier(EventLoop& loop, Fd&& socket, bool dialled);

  bool dialled() const { return dialled_; }
  int fd() const { return watch_.fd(); }
  // For a dialled one, which then breaks with FI_ETIMEDOUT unless it has connected.
  void give_up_connecting_in(Duration patience) { loop_.at(now() + patience, give_up_); }
  // The outcome of sending a hello, which a new socket takes whole. A hang-up is left for the reader to
  // find, since a verdict may precede it.
  static Status sent_whole(ssize_t sent);

 private:
  // As recv(2). It must not read past `room`: frames follow the hello.
  virtual ssize_t receive(MutableBytes room) = 0;
  // What it means that connecting has failed with `error`.
  virtual Status explain_failure(Status error) const { return error; }
  void on_ready(uint32_t events);
  Status finish_connecting();
  void give_up();

  EventLoop& loop_;
  Watch watch_;
  CarrierSink* sink_ = nullptr;
  bool dialled_;
  bool connecting_;
  WireHello hello_{};
  size_t received_ = 0;
  Task give_up_{Callback<>::to<&SocketCarrier::give_up>(this)};
};

}  // namespace tether
