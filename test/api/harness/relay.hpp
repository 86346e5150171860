// A TCP relay that flips bits between two endpoints, in a network namespace of their own.
#pragma once

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <list>
#include <mutex>
#include <thread>
#include <tuple>

#include "process.hpp"

namespace tether::test {

// The two endpoints, and the two directions, by where the bytes are going.
enum Toward : uint8_t { kInitiator, kTarget };

constexpr uint16_t kEndpointPorts[] = {9001, 9002};
constexpr uint16_t kRelayPorts[] = {9101, 9102};
constexpr int kRelayMark = 1;
constexpr int64_t kNever = -1;

// Both endpoints dial again after a break, at addresses that they learn from each other. So every
// connection to either is redirected to the relay, but for the relay's own, which are marked.
inline bool redirect_to_the_relay() {
  std::string script = "add table ip relay; add chain ip relay out { type nat hook output priority -100; }";
  for (const Toward side : {kInitiator, kTarget}) {
    script += "; add rule ip relay out meta mark != " + std::to_string(kRelayMark) + " tcp dport " +
              std::to_string(kEndpointPorts[side]) + " redirect to :" + std::to_string(kRelayPorts[side]);
  }
  return shell_succeeds("nft '" + script + "'");
}

constexpr Need kRedirection{"nft, and a kernel that can redirect connections", redirect_to_the_relay};

// Copies bytes in a thread of its own.
class Relay {
 public:
  Relay() : listeners_{open_socket(kRelayPorts[kInitiator], true), open_socket(kRelayPorts[kTarget], true)} {
    thread_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) serve();
      while (!pipes_.empty()) drop(pipes_.begin());
      for (const int listener : listeners_) close(listener);
    });
  }

  // Flips one bit of the byte that is `offset` bytes ahead, and again every `period` bytes.
  void flip(Toward side, int64_t offset, int64_t period = kNever) {
    const std::lock_guard lock(mutex_);
    aims_[side] = {offset, period};
  }

  [[nodiscard]] uint64_t flips() const { return flips_; }
  [[nodiscard]] uint64_t connections() const { return connections_; }

 private:
  struct Aim {
    int64_t offset = kNever;
    int64_t period = kNever;
  };

  // Each array has an entry for each direction.
  struct Pipe {
    int sockets[2] = {-1, -1};
    std::string unsent[2];
  };

  static int open_socket(uint16_t port, bool listens) {
    const sockaddr_in place{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    const auto* const address = reinterpret_cast<const sockaddr*>(&place);
    const int fd = socket(AF_INET, SOCK_STREAM | (listens ? SOCK_NONBLOCK : 0), 0);
    if (fd < 0) fail("the relay has no socket");
    const int on = 1;
    check_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "SO_REUSEADDR");
    check_ok(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "TCP_NODELAY");
    check_ok(setsockopt(fd, SOL_SOCKET, SO_MARK, &kRelayMark, sizeof kRelayMark), "SO_MARK");
    if (listens) {
      check(bind(fd, address, sizeof place) == 0 && listen(fd, 64) == 0, "the relay cannot listen");
    } else {
      std::ignore = connect(fd, address, sizeof place);  // A refusal shows in the first read.
    }
    return fd;
  }

  void serve() {
    std::vector<pollfd> watched{{listeners_[kInitiator], POLLIN, 0}, {listeners_[kTarget], POLLIN, 0}};
    for (const Pipe& pipe : pipes_) {
      for (const Toward side : {kInitiator, kTarget}) {
        const bool is_full = !pipe.unsent[side].empty();
        watched.push_back(
            {pipe.sockets[is_full ? side : 1 - side], is_full ? short{POLLOUT} : short{POLLIN}, 0});
      }
    }
    poll(watched.data(), watched.size(), 10);
    for (const Toward callee : {kInitiator, kTarget}) {
      const int caller = accept(listeners_[callee], nullptr, nullptr);
      if (caller < 0) continue;
      Pipe& pipe = pipes_.emplace_back();
      pipe.sockets[callee] = open_socket(kEndpointPorts[callee], false);
      pipe.sockets[1 - callee] = caller;
      ++connections_;
    }
    for (auto pipe = pipes_.begin(); pipe != pipes_.end();)
      pipe = copy(*pipe, kInitiator) && copy(*pipe, kTarget) ? std::next(pipe) : drop(pipe);
  }

  // Says whether the pipe is still open.
  bool copy(Pipe& pipe, Toward side) {
    std::string& bytes = pipe.unsent[side];
    if (bytes.empty()) {
      char chunk[64 * kKiB];
      const ssize_t size = recv(pipe.sockets[1 - side], chunk, sizeof chunk, MSG_DONTWAIT);
      if (size <= 0) return size < 0 && errno == EAGAIN;
      bytes.assign(chunk, static_cast<size_t>(size));
      damage(bytes, aims_[side]);
    }
    const ssize_t sent = send(pipe.sockets[side], bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN;
    bytes.erase(0, static_cast<size_t>(sent));
    return true;
  }

  void damage(std::string& bytes, Aim& aim) {
    const std::lock_guard lock(mutex_);
    int64_t position = 0;
    while (aim.offset != kNever && position + aim.offset < std::ssize(bytes)) {
      position += std::exchange(aim.offset, aim.period);
      char& byte = bytes[static_cast<size_t>(position)];
      byte = static_cast<char>(byte ^ 1 << flips_++ % 8);
    }
    if (aim.offset != kNever) aim.offset -= std::ssize(bytes) - position;
  }

  std::list<Pipe>::iterator drop(std::list<Pipe>::iterator pipe) {
    for (const int fd : pipe->sockets) close(fd);
    return pipes_.erase(pipe);
  }

  int listeners_[2];
  std::list<Pipe> pipes_;
  std::mutex mutex_;  // Guards aims_.
  Aim aims_[2];
  std::atomic<uint64_t> flips_ = 0;
  std::atomic<uint64_t> connections_ = 0;
  std::jthread thread_;
};

}  // namespace tether::test
