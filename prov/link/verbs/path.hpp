// The addresses of an RDMA port, and the way from one of them to a peer's.
#pragma once

#include "base/params.hpp"
#include "link/verbs/device.hpp"
#include "wire/invitation.hpp"

namespace tether {

// An IPv4 address in IPv6's form, as RoCE has it.
Gid gid_of(const Ip& ip);
inline Ip ip_in(const Gid& gid) { return Ip(gid); }

// The bits at the front that the two have in common.
size_t common_bits(const Gid& left, const Gid& right);
// Of an IPv4 address in a GID, the first 24 bits. More would only rank the hosts of one subnet.
inline constexpr size_t kMostTellingBits = 120;

// One address of a port that is up, with what the settings say of the packets from it.
struct PortAddress {
  // How sure a way to `peer` is. Nothing if there can be none.
  std::optional<size_t> affinity_to(const QueuePairAddress& peer) const;
  // Without a route the kernel would take the peer for a neighbour, and block for a second while it asks for
  // it.
  bool has_route_to(const Gid& peer) const;
  ibv_ah_attr path_to(const Gid& peer_gid, uint16_t peer_lid) const;

  uint8_t port;
  uint8_t gid_index;
  Gid gid;
  uint32_t routed_by;  // the index of its interface, on RoCE v2; else 0
  uint16_t lid;
  uint16_t partition_index;
  uint16_t partition_key;
  ibv_mtu mtu;
  bool is_ethernet;
  bool needs_gid;  // in every packet; a LID is not enough
  uint8_t traffic_class;
  uint8_t service_level;
  Duration retry_timeout;
};

}  // namespace tether
