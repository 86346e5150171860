// Builds a channel on a stream socket.
#include "util/bench/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>

namespace tether::bench {

std::pair<Channel, Channel> Channel::make_pair() {
  std::array<int, 2> fds{};
  check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()), "socketpair");
  return {Channel({fds[0], "socketpair"}), Channel({fds[1], "socketpair"})};
}

bool Channel::ready(std::chrono::milliseconds wait) const {
  pollfd entry{.fd = fd(), .events = POLLIN, .revents = 0};
  return poll(&entry, 1, static_cast<int>(wait.count())) > 0;
}

void Channel::send_bytes(const void* bytes, std::size_t size) const {
  check_system(::send(fd(), bytes, size, MSG_NOSIGNAL), "send");
}

bool Channel::receive_bytes(void* bytes, std::size_t size) const {
  return std::cmp_equal(check_system(recv(fd(), bytes, size, MSG_WAITALL), "recv"), size);
}

}  // namespace tether::bench
