// An endpoint's presence on the host: its transports, and the addresses they listen on.
#include "session/network.hpp"

#include "base/address_choice.hpp"
#include "base/log.hpp"
#include "base/random.hpp"

namespace tether {

// Shared memory needs the port only as a name. This is the first that Linux would hand out.
constexpr uint16_t kFirstEphemeralPort = 32768;

Result<RdmaPorts> usable_rdma_ports(const Params& params, DeviceTable& devices) {
  RdmaPorts ports = params.links[LinkKind::kVerbs] ? find_rdma_ports(params, devices) : RdmaPorts();
  if (!ports.usable.empty() || params.links[LinkKind::kShm] || params.links[LinkKind::kTcp]) return ports;
  log_warning("FI_TETHER_LINKS allows only verbs, and %s; allowed here: shm, tcp",
              ports.presence.obstacle != nullptr ? ports.presence.obstacle
              : ports.are_some_left_out   ? "the domain's name or FI_TETHER_IFACE leaves out every RDMA port"
              : why_no_verbs() != nullptr ? why_no_verbs()
                                          : "no RDMA device was found");
  return Status(FI_ENODATA);
}

Result<std::unique_ptr<Network>> Network::open(const Params& params, DeviceTable& devices,
                                               const Address& wanted, Role role) {
  auto row = open_row(params, devices, wanted, role, 1);
  if (!row.ok()) return row.status();
  return std::move(row->front());
}

Result<std::vector<std::unique_ptr<Network>>> Network::open_row(const Params& params, DeviceTable& devices,
                                                                const Address& wanted, Role role,
                                                                size_t count) {
  if (wanted.port + count - 1 > UINT16_MAX) return Status(FI_EADDRNOTAVAIL);
  auto ports = usable_rdma_ports(params, devices);
  if (!ports.ok()) return ports.status();
  auto sources =
      params.interfaces.wanted.empty() ? std::vector<Ip>() : usable_ips(params.interfaces, AF_UNSPEC);
  if (!sources.ok()) return sources.status();

  auto first_id = random_value<EndpointId>();
  if (!first_id.ok()) return first_id.status();
  *first_id = std::clamp<EndpointId>(*first_id, kUnknownId + 1, UINT64_MAX - count);

  const auto open_at = [&](uint16_t first_port) -> Result<std::vector<std::unique_ptr<Network>>> {
    std::vector<std::unique_ptr<Network>> row;
    for (size_t i = 0; i < count; ++i) {
      Network& network = *row.emplace_back(std::make_unique<Network>(params, role));
      if (params.links[LinkKind::kShm]) network.transports_[LinkKind::kShm] = &network.shm_.emplace();
      if (params.links[LinkKind::kTcp]) network.transports_[LinkKind::kTcp] = &network.tcp_;
      network.rdma_ = ports->presence;
      if (!ports->usable.empty())
        network.verbs_ = RdmaTransport::open(params, devices, ports->usable, network.tcp_);
      network.transports_[LinkKind::kVerbs] = network.verbs_.get();
      network.address_.id = *first_id + i;
      const auto port = static_cast<uint16_t>(first_port + i);
      const Status status = role == Role::kListens
                                ? network.listen(params, wanted, port)
                                : network.take_name(params, {wanted.ips.begin(), wanted.ips.end()}, port);
      if (!status.ok()) return status;
    }
    return row;
  };
  const bool needs_port = role == Role::kListens && wanted.port == 0;
  auto row = needs_port ? listen_at_free_port(params, open_at, count) : open_at(wanted.port);
  const bool has_warned = needs_port && params.ports && row.status().error() == FI_EADDRINUSE;
  if (!row.ok() && !row.status().is_exhaustion() && !has_warned) {
    log_warning("cannot listen at %s%s: %s", wanted.where().c_str(),
                count > 1 ? " and the ports that follow, one for each receive context" : "",
                row.status().text());
  }
  return row;
}

Network::~Network() {
  if (shared_ != nullptr && shared_->resume_port) shared_->resume_port->remove(address_.id);
}

Status Network::start(SharedLinks& shared, ListenerSink& sink) {
  shared_ = &shared;
  if (role_ == Role::kListens) shared.spare.acquire();
  Status status = tcp_.start(shared.tcp, sink);
  if (status.ok() && shm_) status = shm_->start(shared.loop, shared.spare, shared.shm, sink);
  if (status.ok() && verbs_) status = verbs_->start(shared.loop, shared.nics, sink);
  return status;
}

Status Network::listen(const Params& params, Address wanted, uint16_t port) {
  // The wildcard would take calls by the interfaces that are left out.
  if (wanted.ips.front().is_any() && !params.interfaces.empty()) {
    auto allowed =
        usable_ips(params.interfaces, wanted.ips.size() == 1 ? wanted.ips.front().family() : AF_UNSPEC);
    if (!allowed.ok()) return allowed.status();
    wanted.ips = Address::with_ips(*allowed, port).ips;
  }
  std::vector<Ip> advertised;
  Status skipped;
  for (const Ip& ip : wanted.ips) {
    // TCP listens even when it may carry no data: it owns the port, and tells callers why it refuses.
    auto bound = tcp_.listen({ip, port});
    // An IPv6 address is listed before it may be used, and a kernel may lack the family altogether.
    const bool is_absent =
        bound.status().error() == FI_EADDRNOTAVAIL || bound.status().error() == EAFNOSUPPORT;
    if (is_absent && ip == Ip::loopback() && shm_) {
      bound = port != 0 ? port : random_value<uint16_t>();
      if (bound.ok() && port == 0) *bound |= kFirstEphemeralPort;
    } else if (is_absent) {
      skipped = bound.status();
      continue;
    }
    if (!bound.ok()) return bound.status();
    port = *bound;
    if (shm_) {
      if (const Status status = shm_->listen({ip, port}); !status.ok()) return status;
    }
    advertised.push_back(ip);
  }
  const Status status = advertised.empty() ? skipped : take_name(params, advertised, port);
  if (status.ok() && verbs_) address_.ud_address = verbs_->listen_by_ud(address_.id);
  return status;
}

Result<uint16_t> Network::listen_for_resume(const Params& params, const Ip& in_use, Acceptor& acceptor) {
  if (!shared_->resume_port) shared_->resume_port = std::make_unique<ResumePort>(shared_->tcp, params);
  return shared_->resume_port->add(params, address_, in_use, acceptor);
}

Status Network::take_name(const Params& params, std::vector<Ip> ips, uint16_t port) {
  if (ips.front().is_any()) {
    auto usable = usable_ips(params.interfaces, ips.size() == 1 ? ips.front().family() : AF_UNSPEC);
    if (!usable.ok()) return usable.status();
    ips = *usable;
  }
  address_.ips = Address::with_ips(ips, port).ips;
  address_.port = port;
  return {};
}

}  // namespace tether
