// Listening and dialling over TCP.
#pragma once

#include <vector>

#include "link/socket.hpp"
#include "link/tcp/reader.hpp"
#include "link/tcp/sources.hpp"
#include "link/tcp/watchdog.hpp"

namespace tether {

// What all of a worker's TCP links and listeners have in common.
struct TcpHome {
  EventLoop& loop;
  SpareDescriptor& spare;
  SpareBuffer read_buffer = nullptr;
  KnownAddresses addresses = {};
};

class TcpTransport final : public Transport {
 public:
  // Its calls leave only from the addresses that `sources` allows.
  TcpTransport(InterfaceFilter sources, Duration timeout)
      : sources_(std::move(sources)), watchdog_(timeout) {}

  // Port 0 takes any. It gives the port. This alone may come before start().
  Result<uint16_t> listen(const Location& location);
  Status start(TcpHome& home, ListenerSink& sink);

  Result<std::unique_ptr<Carrier>> dial(const Destination& destination) override;
  std::vector<Exit> exits() override;
  Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
  Result<std::unique_ptr<Stream>> link_to_self(StreamSink& sink) override;

 private:
  Result<Fd> open_socket(int family) const;
  std::unique_ptr<Carrier> carrier_for(Fd&& socket, bool dialled) const;

  Status watch(Fd socket);

  TcpHome* home_ = nullptr;
  ListenerSink* sink_ = nullptr;
  InterfaceFilter sources_;
  Watchdog watchdog_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::vector<Fd> unwatched_;  // listening sockets, until start()
  Ip own_ip_;
};

}  // namespace tether
