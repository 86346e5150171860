// Carries the hellos over a Unix socket, with the descriptors of the shared memory attached.
#pragma once

#include "link/shm/link.hpp"
#include "link/socket_carrier.hpp"

namespace tether {

// A request brings the dialler's home and the pair's memory. An acceptance brings the other home.
class ShmCarrier final : public SocketCarrier {
 public:
  ShmCarrier(ShmHome& home, Fd&& socket, pid_t peer_pid, bool dialled);
  // Takes over a call that has had its hello.
  ShmCarrier(ShmHome& home, ShmCarrier& call)
      : SocketCarrier(home.loop, call.release_socket(), false), home_(home), peer_(std::move(call.peer_)) {}

  LinkKind kind() const override { return LinkKind::kShm; }
  Status send(const WireHello& hello) override;
  Result<std::unique_ptr<Stream>> into_link(StreamSink& sink) override;

 private:
  ssize_t receive(MutableBytes room) override;
  Status map_received(std::span<const Fd> files);

  ShmHome& home_;
  ShmPeer peer_;
};

}  // namespace tether
