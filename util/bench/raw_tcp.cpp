// Defines the bare way to move a message over TCP: one socket, tried without pause.
#include <sys/socket.h>

#include <array>
#include <stdexcept>

#include "util/bench/ping_pong.hpp"
#include "util/bench/sockets.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

Descriptor connect_pair(const Team& team) {
  struct Place {
    std::array<char, 64> ip;
    std::uint16_t port;
  };
  if (!team.leads()) {
    Place leader = team.gather(Place{}).front();
    leader.ip.back() = '\0';
    return connect_to(leader.ip.data(), leader.port);
  }
  const Descriptor listener = listen_at(team.ip, 0);
  Place place{{}, local_port(listener.get())};
  copy_text(place.ip, team.ip);
  team.gather(place);
  return accept_from(listener);
}

class RawTcp : public Workload {
 protected:
  RawTcp(const Case& subject, const Team& team) : Workload(subject, team), socket_(connect_pair(team)) {}

  void send(const Message& message) { transfer(::send, message.bytes); }
  void receive(const Message& message) { transfer(::recv, message.bytes); }

 private:
  void transfer(auto call, std::span<std::byte> bytes) {
    if (bytes.empty()) bytes = filler_;
    while (!bytes.empty()) {
      const ssize_t moved = call(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (moved < 0 && errno == EAGAIN) continue;
      if (check_system(moved, "the socket") == 0) throw std::runtime_error("the socket was closed");
      bytes = bytes.subspan(static_cast<std::size_t>(moved));
    }
  }

  Descriptor socket_;
  std::array<std::byte, 1> filler_{};  // A stream cannot carry an empty message.
};

}  // namespace

std::unique_ptr<Workload> make_raw_tcp(const Case& subject, const Team& team) {
  return std::make_unique<PingPong<RawTcp>>(subject, team);
}

}  // namespace tether::bench
