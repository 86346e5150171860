// The port at which the clients of a worker's accepted connections call again after a break.
//
// The passive endpoint cannot serve for that, since the application may close it.
#pragma once

#include <map>
#include <set>

#include "link/tcp/transport.hpp"
#include "session/acceptor.hpp"

namespace tether {

class ResumePort {
 public:
  ResumePort(TcpHome& home, const Params& params);

  // Passes the calls for `endpoint` on to `acceptor`, until remove(). It listens at `in_use`, and at as many
  // of the endpoint's other IPs as have the same port free. Gives that port.
  Result<uint16_t> add(const Address& endpoint, const Ip& in_use, Acceptor& acceptor);
  void remove(EndpointId endpoint) { acceptors_.erase(endpoint); }

 private:
  Acceptor::Directory acceptors_;
  TcpTransport tcp_;
  Acceptor acceptor_;
  std::map<Ip, uint16_t> ports_;
  std::set<Location> tried_;
};

}  // namespace tether
