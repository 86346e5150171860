// Listening and dialling over TCP.
#include "link/tcp/transport.hpp"

#include "base/interfaces.hpp"
#include "link/socket_carrier.hpp"
#include "link/tcp/link.hpp"

namespace tether {
namespace {

std::optional<Ip> ip_of(const std::optional<Location>& end) {
  return end ? std::optional(end->ip) : std::nullopt;
}

class TcpCarrier final : public SocketCarrier {
 public:
  TcpCarrier(TcpHome& home, Fd socket, const Watchdog& watchdog, bool dialled)
      : SocketCarrier(home.loop, std::move(socket), dialled), home_(home), watchdog_(watchdog) {}

  LinkKind kind() const override { return LinkKind::kTcp; }
  std::optional<Ip> local_ip() const override { return ip_of(local_end_of(fd())); }
  std::optional<Ip> remote_ip() const override { return ip_of(remote_end_of(fd())); }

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

// Gives the address that the socket got.
Result<Location> bind_to(const Fd& socket, const Location& location) {
  const SocketAddress address(location);
  if (bind(socket.get(), address.get(), address.length()) != 0) return Status::from_errno();
  const auto bound = local_end_of(socket.get());
  if (!bound) return Status::from_errno();
  return *bound;
}

Status start_connecting(const Fd& socket, const Location& location) {
  const SocketAddress address(location);
  if (connect(socket.get(), address.get(), address.length()) == 0 || errno == EINPROGRESS) return {};
  // No answer can have come yet, so that refusal is this host's own firewall's.
  return errno == ECONNREFUSED ? Status(kRefusedOnTheWay) : Status::from_errno();
}

}  // namespace

Result<Fd> TcpTransport::open_socket(int family) const {
  auto socket = open_stream_socket(family);
  if (const Status status = socket.ok() ? watchdog_.guard_handshake(socket->get()) : Status(); !status.ok())
    return status;
  return socket;
}

std::unique_ptr<Carrier> TcpTransport::carrier_for(Fd&& socket, bool dialled) const {
  return std::make_unique<TcpCarrier>(*home_, std::move(socket), watchdog_, dialled);
}

Result<uint16_t> TcpTransport::listen(const Location& location) {
  auto socket = open_socket(location.ip.family());
  if (!socket.ok()) return socket.status();
  const int on = 1;
  // A restarted server gets its port back at once.
  if (location.port != 0) setsockopt(socket->get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (location.ip.family() == AF_INET6) setsockopt(socket->get(), IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
  auto bound = bind_to(*socket, location);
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

Result<std::unique_ptr<Carrier>> TcpTransport::dial(const Destination& location) {
  if (!sources_.empty()) {
    auto source = route_source(location.ip);
    if (!source.ok()) return source.status();
    if (std::ranges::count(sources_, *source) == 0) return Status(FI_ENETUNREACH);
  }
  auto socket = open_socket(location.ip.family());
  if (!socket.ok()) return socket.status();
  if (const Status status = start_connecting(*socket, location); !status.ok()) return status;
  return carrier_for(std::move(*socket), true);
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
  auto bound = bind_to(*socket, {own_ip_, 0});
  if (!bound.ok()) return bound.status();
  if (const Status status = start_connecting(*socket, *bound); !status.ok()) return status;
  return TcpLink::open(home_->loop, home_->read_buffer, std::move(*socket), watchdog_, sink);
}

}  // namespace tether
