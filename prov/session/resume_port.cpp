// The port at which the clients of a worker's accepted connections call again after a break.
#include "session/resume_port.hpp"

#include <tuple>

namespace tether {

ResumePort::ResumePort(TcpHome& home, const Params& params)
    : tcp_({}, params.timeout), acceptor_(home.loop, params, Purpose::kSession, {}) {
  acceptor_.forward_by(acceptors_);
  std::ignore = tcp_.start(home, acceptor_);  // it has no listener yet that could fail
}

Result<uint16_t> ResumePort::add(const Address& endpoint, const Ip& in_use, Acceptor& acceptor) {
  if (!ports_.contains(in_use)) {
    auto port = tcp_.listen({in_use, 0});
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

}  // namespace tether
