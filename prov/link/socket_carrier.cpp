// A carrier whose hellos cross a stream socket.
#include "link/socket_carrier.hpp"

#include <poll.h>

namespace tether {

SocketCarrier::SocketCarrier(EventLoop& loop, Fd&& socket, bool dialled)
    : loop_(loop),
      watch_(loop, std::move(socket), Callback<uint32_t>::to<&SocketCarrier::on_ready>(this)),
      dialled_(dialled),
      connecting_(dialled) {}

Status SocketCarrier::attach(CarrierSink& sink) {
  sink_ = &sink;
  hello_ = {};
  received_ = 0;
  loop_.warm_up();
  return watch_.want(connecting_ ? EPOLLOUT : EPOLLIN);
}

Status SocketCarrier::sent_whole(ssize_t sent) {
  if (sent < 0) return errno == EPIPE || errno == ECONNRESET ? Status() : Status::from_errno();
  return sent == sizeof(WireHello) ? Status() : Status(FI_EIO);
}

Status SocketCarrier::finish_connecting() {
  int error = 0;
  socklen_t length = sizeof error;
  if (getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &length) != 0) return Status::from_errno();
  if (error != 0) return explain_failure(Status(error));
  connecting_ = false;
  give_up_.cancel();
  return watch_.want(EPOLLIN);
}

// It may have connected while the program was not polling.
void SocketCarrier::give_up() {
  const NoCancellation no_cancellation;
  pollfd entry{fd(), POLLOUT, 0};
  if (poll(&entry, 1, 0) == 0) sink_->on_broken(Status(FI_ETIMEDOUT));
}

void SocketCarrier::on_ready(uint32_t /*events*/) {
  loop_.warm_up();
  if (connecting_) {
    const Status status = finish_connecting();
    return status.ok() ? sink_->on_open() : sink_->on_broken(status);
  }
  const ssize_t length = receive(std::as_writable_bytes(std::span(&hello_, 1)).subspan(received_));
  if (length < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (length <= 0) return sink_->on_broken(length < 0 ? Status::from_errno() : Status(FI_ECONNRESET));
  received_ += static_cast<size_t>(length);
  // Another version's hello may be shorter, and is answered without being read.
  const bool is_foreign = received_ >= offsetof(WireHello, verdict) && hello_.version != WireHello::kVersion;
  if (received_ < sizeof hello_ && !is_foreign) return;
  watch_.stop();
  const WireHello hello = hello_;
  sink_->on_hello(hello);
}

}  // namespace tether
