// The port at which the clients of a worker's accepted connections call again after a break.
//
// The passive endpoint cannot serve for that, since the application may close it.
#pragma once

#include <map>
#include <set>
#include <tuple>

#include "link/tcp/transport.hpp"
#include "session/acceptor.hpp"
#include "session/port_choice.hpp"

namespace tether {

class ResumePort {
 public:
  ResumePort(TcpHome& home, const Params& params)
      : tcp_({}, params.timeout), acceptor_(home.loop, params, Purpose::kSession, {}) {
    acceptor_.forward_by(acceptors_);
    std::ignore = tcp_.start(home, acceptor_);  // it has no listener yet that could fail
  }

  // Passes the calls for `endpoint` on to `acceptor`, until remove(). It listens at `in_use`, and at as many
  // of the endpoint's other IPs as have the same port free. Gives that port.
  Result<uint16_t> add(const Params& params, const Address& endpoint, const Ip& in_use, Acceptor& acceptor) {
    if (!ports_.contains(in_use)) {
      auto port = listen_at_free_port(params, [&](uint16_t tried) { return tcp_.listen({in_use, tried}); });
      if (!port.ok()) return port;
      ports_[in_use] = *port;
    }
    const uint16_t port = ports_[in_use];
    for (const Ip& ip : endpoint.ips) {
      if (ip != in_use && tried_.insert({ip, port}).second && tcp_.listen({ip, port}).ok())
        ports_.try_emplace(ip, port);
    }
    acceptors_[endpoint.id] = &acceptor;
    return port;
  }

  void remove(EndpointId endpoint) { acceptors_.erase(endpoint); }

 private:
  Acceptor::Directory acceptors_;
  TcpTransport tcp_;
  Acceptor acceptor_;
  std::map<Ip, uint16_t> ports_;
  std::set<Location> tried_;
};

}  // namespace tether
