// Stream sockets: opening one, and listening on one.
#include "link/socket.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/log.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

// A quarter of what an acceptor holds, so that a caller is heard before a flood can push it out.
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

bool has_hung_up(int socket) {
  pollfd entry{socket, POLLRDHUP, 0};
  return poll(&entry, 1, 0) > 0;
}

Status listen_on(const Fd& socket) {
  return listen(socket.get(), SOMAXCONN) == 0 ? Status() : Status::from_errno();
}

void SpareDescriptor::acquire() {
  if (!descriptor_.valid()) descriptor_ = Fd(eventfd(0, EFD_CLOEXEC));
}

Result<std::unique_ptr<Listener>> Listener::open(EventLoop& loop, Fd socket, SpareDescriptor& spare,
                                                 Handler handler) {
  auto listener = std::make_unique<Listener>(loop, std::move(socket), spare, std::move(handler));
  if (const Status status = listener->watch_.want(EPOLLIN); !status.ok()) return status;
  return listener;
}

Listener::Listener(EventLoop& loop, Fd socket, SpareDescriptor& spare, Handler handler)
    : loop_(loop),
      watch_(loop, std::move(socket), Callback<uint32_t>::to<&Listener::on_ready>(this)),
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
  loop_.at(now() + kListenerPause, resume_);
}

void Listener::resume() {
  spare_.acquire();
  if (!watch_.want(EPOLLIN).ok()) loop_.at(now() + kListenerPause, resume_);
}

}  // namespace tether
