// Listening and dialling over TCP.
#pragma once

#include <vector>

#include "link/socket.hpp"
#include "link/tcp/watchdog.hpp"

namespace tether {

class TcpTransport final : public Transport {
 public:
  // Unless `sources` is empty, only routes that leave from one of them are dialled.
  TcpTransport(EventLoop& loop, SpareDescriptor& spare, std::vector<Ip> sources, Duration timeout)
      : loop_(loop), spare_(spare), sources_(std::move(sources)), watchdog_(timeout) {}

  // Port 0 takes any. It gives the port.
  Result<uint16_t> listen(const Location& location, ListenerSink& sink);

  Result<std::unique_ptr<Carrier>> dial(const Destination& location) override;
  Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
  Result<std::unique_ptr<Link>> link_to_self(LinkSink& sink) override;

 private:
  Result<Fd> open_socket(int family) const;
  std::unique_ptr<Carrier> carrier_for(Fd&& socket, bool dialled) const;

  EventLoop& loop_;
  SpareDescriptor& spare_;
  std::vector<Ip> sources_;
  Watchdog watchdog_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  Ip own_ip_;
};

}  // namespace tether
