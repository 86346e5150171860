// What the transports that start from a stream socket share: listening, and carrying the hellos.
#include "link/socket.hpp"

#include <sys/eventfd.h>

#include "base/log.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

// A quarter of what a door holds, so that a caller is heard before a flood can push it out.
constexpr int kCallsPerPoll = 32;
constexpr Duration kListenerPause = 100ms;

// Tells a caller that we have run out of descriptors or memory, if `cause` says so.
void turn_away(const Fd& socket, Status cause) {
  if (!cause.is_exhaustion()) return;
  const WireHello answer = Hello::for_exhaustion(cause).encode();
  send(socket.get(), &answer, sizeof answer, MSG_NOSIGNAL);
}

}  // namespace

Result<Fd> open_stream_socket(int family) {
  Fd opened(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (opened.valid()) return opened;
  const Status status = Status::from_errno();
  warn_if_exhausted(status, "open a socket");
  return status;
}

void SpareDescriptor::acquire() {
  if (!descriptor_.valid()) descriptor_ = Fd(eventfd(0, EFD_CLOEXEC));
}

Result<std::unique_ptr<Listener>> Listener::open(Reactor& reactor, Fd socket, SpareDescriptor& spare,
                                                 Handler handler) {
  if (listen(socket.get(), SOMAXCONN) != 0) return Status::from_errno();
  auto listener = std::make_unique<Listener>(reactor, std::move(socket), spare, std::move(handler));
  if (const Status status = listener->watch_.want(EPOLLIN); !status.ok()) return status;
  return listener;
}

Listener::Listener(Reactor& reactor, Fd socket, SpareDescriptor& spare, Handler handler)
    : reactor_(reactor),
      watch_(reactor, std::move(socket), Callback<uint32_t>::to<&Listener::on_ready>(this)),
      spare_(spare),
      handler_(std::move(handler)) {}

Fd Listener::accept() { return Fd(accept4(watch_.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)); }

void Listener::on_ready(uint32_t /*events*/) {
  for (int i = 0; i < kCallsPerPoll; ++i) {
    Fd accepted = accept();
    if (!accepted.valid()) {
      // The kernel looks for a descriptor before it looks for a caller, so only the first try is sure of one.
      if (i == 0) refuse_a_call(Status::from_errno());
      return;
    }
    turn_away(accepted, hand_over(accepted));
  }
}

Status Listener::hand_over(Fd& socket) {
  try {
    return handler_(socket);
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(Status(FI_ENOMEM), "take a call");
    return Status(FI_ENOMEM);
  }
}

// Left in the backlog, the caller would take us for busy and wait for ever.
void Listener::refuse_a_call(Status cause) {
  if (!warn_if_exhausted(cause, "take a call")) return;
  if (cause.is_out_of_descriptors() && spare_.release()) {
    turn_away(accept(), cause);
    return spare_.acquire();
  }
  watch_.stop();
  reactor_.at(now() + kListenerPause, resume_);
}

void Listener::resume() {
  spare_.acquire();
  if (!watch_.want(EPOLLIN).ok()) reactor_.at(now() + kListenerPause, resume_);
}

SocketCarrier::SocketCarrier(Reactor& reactor, Fd&& socket, bool dialled)
    : reactor_(reactor),
      watch_(reactor, std::move(socket), Callback<uint32_t>::to<&SocketCarrier::on_ready>(this)),
      dialled_(dialled),
      connecting_(dialled) {}

Status SocketCarrier::attach(CarrierSink& sink) {
  sink_ = &sink;
  hello_ = {};
  received_ = 0;
  reactor_.warm_up();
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
  if (error != 0) return Status(error);
  connecting_ = false;
  return watch_.want(EPOLLIN);
}

void SocketCarrier::on_ready(uint32_t /*events*/) {
  reactor_.warm_up();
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
