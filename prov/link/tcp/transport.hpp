// Listening and dialling over TCP.
#pragma once

#include <vector>

#include "link/socket.hpp"

namespace tether {

class TcpTransport final : public Transport {
 public:
  // Unless `sources` is empty, only routes that leave from one of them are dialled.
  TcpTransport(Reactor& reactor, std::vector<Ip> sources) : reactor_(reactor), sources_(std::move(sources)) {}

  // Port 0 takes any. It gives the port.
  Result<uint16_t> listen(const Location& location, CallSink& sink);

  Result<std::unique_ptr<Carrier>> dial(const Location& location) override;
  Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
  Result<std::unique_ptr<Link>> loop(LinkSink& sink) override;

 private:
  Reactor& reactor_;
  std::vector<Ip> sources_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  Ip own_ip_;
};

}  // namespace tether
