// Builds a channel on a pair of Unix sockets that keep records whole.
#include "util/bench/channel.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "util/bench/system.hpp"

namespace tether::bench {

std::pair<Channel, Channel> Channel::make_pair() {
  std::array<int, 2> fds{};
  check_system(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.data()), "socketpair");
  return {Channel(fds[0]), Channel(fds[1])};
}

Channel::~Channel() {
  if (fd_ >= 0) close(fd_);
}

bool Channel::ready(std::chrono::milliseconds wait) const {
  pollfd entry{.fd = fd_, .events = POLLIN, .revents = 0};
  return poll(&entry, 1, static_cast<int>(wait.count())) > 0;
}

void Channel::send_bytes(const void* bytes, std::size_t size) const {
  check_system(::send(fd_, bytes, size, MSG_NOSIGNAL), "send");
}

bool Channel::receive_bytes(void* bytes, std::size_t size) const {
  return check_system(recv(fd_, bytes, size, 0), "recv") > 0;
}

}  // namespace tether::bench
