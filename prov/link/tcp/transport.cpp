// Listening and dialling over TCP.
#include "link/tcp/transport.hpp"

#include <net/if.h>

#include "link/socket_carrier.hpp"
#include "link/tcp/link.hpp"

namespace tether {
namespace {

std::optional<Ip> ip_of(const std::optional<Location>& end) {
  return end ? std::optional(end->ip) : std::nullopt;
}

Exit exit_of(const HostAddress& address) { return {LinkKind::kTcp, address.index, address.device()}; }

void turn_on(const Fd& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

class TcpCarrier final : public SocketCarrier {
 public:
  TcpCarrier(TcpHome& home, Fd&& socket, const Watchdog& watchdog, bool dialled)
      : SocketCarrier(home.loop, std::move(socket), dialled), home_(home), watchdog_(watchdog) {
    // Older kernels ignore TCP_USER_TIMEOUT for a SYN.
    if (dialled) give_up_connecting_in(Watchdog::kHandshakePatience);
  }

  LinkKind kind() const override { return LinkKind::kTcp; }
  std::optional<Ip> local_ip() const override { return ip_of(local_end_of(fd())); }
  std::optional<Ip> remote_ip() const override { return ip_of(remote_end_of(fd())); }

  // A routable address on loopback is reached through another interface.
  Exit exit() const override {
    const std::optional<Ip> local = local_ip();
    const std::optional<Ip> remote = remote_ip();
    const HostAddress* own = local && !local->is_loopback() ? home_.addresses.find(local) : nullptr;
    if (own == nullptr || !remote) return {LinkKind::kTcp, 0, "lo"};
    if (!own->is_on_loopback) return exit_of(*own);
    auto leaves_by = route_interface(*local, *remote);
    std::array<char, IF_NAMESIZE> name{};
    if (!leaves_by.ok() || if_indextoname(*leaves_by, name.data()) == nullptr)
      return {LinkKind::kTcp, 0, "lo"};
    return {LinkKind::kTcp, *leaves_by, name.data()};
  }

  Status send(const WireHello& hello) override {
    return sent_whole(::send(fd(), &hello, sizeof hello, MSG_NOSIGNAL));
  }

  Result<std::unique_ptr<Stream>> into_link(StreamSink& sink) override {
    return TcpLink::open(home_.loop, home_.read_buffer, release_socket(), watchdog_, sink);
  }

 private:
  ssize_t receive(MutableBytes room) override { return recv(fd(), room.data(), room.size(), 0); }
  Status explain_failure(Status error) const override {
    return error.error() == FI_ECONNREFUSED && !has_had_a_segment(fd()) ? Status(kRefusedOnTheWay) : error;
  }

  TcpHome& home_;
  Watchdog watchdog_;
};

// Of one of our own addresses, if it needs one.
uint32_t scope_of(const Ip& ip) {
  if (!ip.is_v6_link_local()) return 0;
  const std::vector<HostAddress> addresses = host_addresses();
  const auto own = std::ranges::find(addresses, ip, &HostAddress::ip);
  return own != addresses.end() ? own->index : 0;
}

// Gives the address that the socket got.
Result<Location> bind_to(const Fd& socket, const Location& location, uint32_t scope) {
  // For its first second, an interface may not use its link-local address.
  if (location.ip.is_v6_link_local()) turn_on(socket, IPPROTO_IP, IP_FREEBIND);
  const SocketAddress address(location, scope);
  if (bind(socket.get(), address.get(), address.length()) != 0) return Status::from_errno();
  const auto bound = local_end_of(socket.get());
  if (!bound) return Status::from_errno();
  return *bound;
}

Status start_connecting(const Fd& socket, const Location& location, uint32_t scope) {
  const SocketAddress address(location, scope);
  if (connect(socket.get(), address.get(), address.length()) == 0 || errno == EINPROGRESS) return {};
  // No answer can have come yet, so that refusal is this host's own firewall's.
  return errno == ECONNREFUSED ? Status(kRefusedOnTheWay) : Status::from_errno();
}

// The kernel may give a socket the very port that it dials on this host, if nobody listens there. A reset
// frees that port at once for the server.
bool reset_if_connected_to_itself(const Fd& socket, const Location& dialled) {
  if (local_end_of(socket.get()) != dialled) return false;
  const linger abortive{1, 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &abortive, sizeof abortive);
  return true;
}

}  // namespace

Result<Fd> TcpTransport::open_socket(int family) const {
  auto socket = open_stream_socket(family);
  if (socket.ok()) watchdog_.guard_handshake(socket->get());
  return socket;
}

std::unique_ptr<Carrier> TcpTransport::carrier_for(Fd&& socket, bool dialled) const {
  return std::make_unique<TcpCarrier>(*home_, std::move(socket), watchdog_, dialled);
}

Result<uint16_t> TcpTransport::listen(const Location& location) {
  auto socket = open_socket(location.ip.family());
  if (!socket.ok()) return socket.status();
  // A restarted server gets its port back at once.
  if (location.port != 0) turn_on(*socket, SOL_SOCKET, SO_REUSEADDR);
  if (location.ip.family() == AF_INET6) turn_on(*socket, IPPROTO_IPV6, IPV6_V6ONLY);
  auto bound = bind_to(*socket, location, scope_of(location.ip));
  if (!bound.ok()) return bound.status();

  if (const Status status = listen_on(*socket); !status.ok()) return status;
  if (unwatched_.empty() && listeners_.empty()) own_ip_ = location.ip;
  if (home_ == nullptr) {
    unwatched_.push_back(std::move(*socket));
  } else if (const Status status = watch(std::move(*socket)); !status.ok()) {
    return status;
  }
  return bound->port;
}

Status TcpTransport::start(TcpHome& home, ListenerSink& sink) {
  home_ = &home;
  sink_ = &sink;
  for (Fd& socket : std::exchange(unwatched_, {})) {
    if (const Status status = watch(std::move(socket)); !status.ok()) return status;
  }
  return {};
}

Status TcpTransport::watch(Fd socket) {
  auto listener = Listener::open(home_->loop, std::move(socket), home_->spare, [this](Fd& accepted) {
    sink_->on_call(carrier_for(std::move(accepted), false));
    return Status();
  });
  if (listener.ok()) listeners_.push_back(std::move(*listener));
  return listener.status();
}

Result<std::unique_ptr<Carrier>> TcpTransport::dial(const Destination& destination) {
  auto source = source_for(destination, home_->addresses, sources_);
  auto socket = source.ok() ? open_socket(destination.ip.family()) : source.status();
  if (!socket.ok()) return socket.status();
  turn_on(*socket, SOL_SOCKET, SO_REUSEADDR);  // so that the port of a call keeps no server from listening
  const uint32_t scope = *source ? (*source)->index : 0;
  if (*source) {
    turn_on(*socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT);  // calls to different peers can then share a port
    if (auto bound = bind_to(*socket, {(*source)->ip(), 0}, scope); !bound.ok()) return bound.status();
  }
  if (const Status status = start_connecting(*socket, destination, scope); !status.ok()) return status;
  if (reset_if_connected_to_itself(*socket, destination)) return Status(FI_ECONNREFUSED);
  return carrier_for(std::move(*socket), true);
}

// An interface that has only a link-local address counts only on a host that has nothing better. The bridges
// of containers are no better, and come last.
std::vector<Exit> TcpTransport::exits() {
  std::vector<HostAddress> usable = home_->addresses.get();
  std::erase_if(usable, [&](const HostAddress& address) {
    return address.is_on_loopback || !sources_.allows(address.interface, address.ip());
  });
  const auto is_link_local = [](const HostAddress& address) { return address.ip().is_v6_link_local(); };
  const auto is_nic = [](const HostAddress& address) { return !is_bridge(address.device()); };
  if (std::ranges::any_of(usable,
                          [&](const auto& address) { return !is_link_local(address) && is_nic(address); }))
    std::erase_if(usable, is_link_local);
  std::vector<Exit> exits;
  for (const bool takes_bridges : {false, true}) {
    for (const HostAddress& address : usable) {
      if (std::ranges::count(exits, address.index, &Exit::number) == 0 && (takes_bridges || is_nic(address)))
        exits.push_back(exit_of(address));
    }
  }
  return exits;
}

Result<std::unique_ptr<Carrier>> TcpTransport::adopt(Carrier& call) {
  Fd socket = static_cast<TcpCarrier&>(call).release_socket();
  // An answer to a caller that has left would be sent without error.
  if (has_hung_up(socket.get())) return Status(FI_ECONNABORTED);
  return carrier_for(std::move(socket), false);
}

// A socket that dials its own address is connected to itself, by TCP's simultaneous open.
Result<std::unique_ptr<Stream>> TcpTransport::link_to_self(StreamSink& sink) {
  auto socket = open_socket(own_ip_.family());
  if (!socket.ok()) return socket.status();
  const uint32_t scope = scope_of(own_ip_);
  auto bound = bind_to(*socket, {own_ip_, 0}, scope);
  if (!bound.ok()) return bound.status();
  if (const Status status = start_connecting(*socket, *bound, scope); !status.ok()) return status;
  return TcpLink::open(home_->loop, home_->read_buffer, std::move(*socket), watchdog_, sink);
}

}  // namespace tether
