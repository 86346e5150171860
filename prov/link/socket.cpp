// What the transports that start from a stream socket share: listening, and carrying the hellos.
#include "link/socket.hpp"

#include "base/log.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

bool warn_if_exhausted(Status status) {
  const int error = status.error();
  if (error != EMFILE && error != ENFILE && error != ENOBUFS && error != ENOMEM) return false;
  log_warning("cannot open a socket: %s; each peer takes one descriptor, so check `ulimit -n`",
              status.text());
  return true;
}

}  // namespace

Result<Fd> open_stream_socket(int family) {
  Fd opened(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (opened.valid()) return opened;
  const Status status = Status::from_errno();
  warn_if_exhausted(status);
  return status;
}

Result<std::unique_ptr<Listener>> Listener::open(Reactor& reactor, Fd socket, Handler handler) {
  if (listen(socket.get(), SOMAXCONN) != 0) return Status::from_errno();
  auto listener = std::make_unique<Listener>(reactor, std::move(socket), std::move(handler));
  if (const Status status = listener->watch_.want(EPOLLIN); !status.ok()) return status;
  return listener;
}

Listener::Listener(Reactor& reactor, Fd socket, Handler handler)
    : reactor_(reactor),
      watch_(reactor, std::move(socket), Callback<uint32_t>::to<&Listener::on_ready>(this)),
      handler_(std::move(handler)) {}

void Listener::on_ready(uint32_t /*events*/) {
  constexpr int kCallsPerPoll = 64;
  for (int i = 0; i < kCallsPerPoll; ++i) {
    Fd accepted(accept4(watch_.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (accepted.valid()) {
      handler_(std::move(accepted));
      continue;
    }
    if (warn_if_exhausted(Status::from_errno())) {
      // The caller waits in the backlog, and would keep this socket ready.
      watch_.stop();
      reactor_.at(now() + 100ms, resume_);
    }
    return;
  }
}

void Listener::resume() {
  if (!watch_.want(EPOLLIN).ok()) reactor_.at(now() + 100ms, resume_);
}

SocketCarrier::SocketCarrier(Reactor& reactor, Fd socket, bool dialled)
    : reactor_(reactor),
      watch_(reactor, std::move(socket), Callback<uint32_t>::to<&SocketCarrier::on_ready>(this)),
      dialled_(dialled),
      connecting_(dialled) {}

Status SocketCarrier::attach(CarrierSink& sink) {
  sink_ = &sink;
  reactor_.warm_up();
  return watch_.want(connecting_ ? EPOLLOUT : EPOLLIN);
}

Status SocketCarrier::sent_whole(ssize_t sent) {
  if (sent < 0) return Status::from_errno();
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
