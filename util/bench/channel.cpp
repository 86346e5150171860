// Builds a channel on a stream socket.
#include "util/bench/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>

namespace tether::bench {
namespace {

// An end that closes with records unread resets the connection.
bool met_closed_end(ssize_t result) { return result < 0 && (errno == ECONNRESET || errno == EPIPE); }

}  // namespace

std::pair<Channel, Channel> Channel::make_pair() {
  std::array<int, 2> fds{};
  check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()), "socketpair");
  return {Channel({fds[0], "socketpair"}), Channel({fds[1], "socketpair"})};
}

bool Channel::ready(std::chrono::milliseconds wait) const {
  pollfd entry{.fd = fd(), .events = POLLIN, .revents = 0};
  return poll(&entry, 1, static_cast<int>(wait.count())) > 0;
}

// If the other end is closed, the next `receive` tells.
void Channel::send_bytes(const void* bytes, std::size_t size) const {
  const ssize_t sent = ::send(fd(), bytes, size, MSG_NOSIGNAL);
  if (!met_closed_end(sent)) check_system(sent, "send");
}

bool Channel::receive_bytes(void* bytes, std::size_t size) const {
  const ssize_t received = recv(fd(), bytes, size, MSG_WAITALL);
  return !met_closed_end(received) && std::cmp_equal(check_system(received, "recv"), size);
}

}  // namespace tether::bench
