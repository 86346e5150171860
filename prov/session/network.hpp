// An endpoint's presence on the host: its transports, and the addresses they listen on.
#pragma once

#include "base/params.hpp"
#include "link/shm/transport.hpp"
#include "link/tcp/transport.hpp"
#include "link/verbs/verbs.hpp"

namespace tether {

// The RDMA ports that `params` allows, best first. It fails, and warns, if that leaves no link at all.
Result<std::vector<RdmaPort>> usable_rdma_ports(const Params& params);

class Network {
 public:
  // Listens at every IP of `wanted`, on one port; port 0 takes any. An IP may be the wildcard.
  // Without a `sink` it only dials, and `wanted` is merely its name.
  static Result<std::unique_ptr<Network>> open(const Params& params, const Address& wanted, EventLoop& loop,
                                               ListenerSink* sink);
  Network(EventLoop& loop, std::vector<Ip> sources, Duration timeout)
      : shm_(loop, spare_), tcp_(loop, spare_, std::move(sources), timeout) {}

  // For an accepted connection, whose other end dials again after a break: listens on TCP at `in_use`, and
  // at as many of our advertised IPs as have the same port free. Gives that port.
  Result<uint16_t> listen_for_resume(const Ip& in_use, ListenerSink& sink);

  // What peers dial: it has a new id, and no wildcard.
  const Address& address() const { return address_; }
  const Transports& transports() const { return transports_; }
  WorkCounts work_counts() const { return verbs_ ? verbs_->counts() : WorkCounts{}; }

 private:
  Status listen(const Params& params, const Address& wanted, ListenerSink& sink);
  Status take_name(const Params& params, std::vector<Ip> ips, uint16_t port);

  SpareDescriptor spare_;
  ShmTransport shm_;
  TcpTransport tcp_;
  std::unique_ptr<RdmaTransport> verbs_;
  Transports transports_;
  Address address_;
};

}  // namespace tether
