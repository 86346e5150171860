// The addresses of an RDMA port, and the way from one of them to a peer's.
#pragma once

#include "link/verbs/handles.hpp"
#include "wire/invitation.hpp"

namespace tether {

// An IPv4 address in IPv6's form, as RoCE has it.
Gid gid_of(const Ip& ip);
inline Ip ip_in(const Gid& gid) { return Ip(gid); }

// One address of a port that is up.
struct PortAddress {
  // The one that is most like `peer`. FI_ENETDOWN if the port is down, or has none.
  static Result<PortAddress> of(ibv_context& context, uint8_t port, const Gid& peer);

  // How sure a way to `peer` is. Nothing if there can be none.
  std::optional<size_t> affinity_to(const QueuePairAddress& peer) const;
  ibv_ah_attr path_to(const Gid& peer_gid, uint16_t peer_lid) const;

  uint8_t port;
  uint8_t gid_index;
  Gid gid;
  uint16_t lid;
  ibv_mtu mtu;
  bool is_ethernet;
  bool needs_gid;  // in every packet; a LID is not enough
};

}  // namespace tether
