// The addresses of an RDMA port, and the way from one of them to a peer's.
#include "link/verbs/path.hpp"

#include <algorithm>

#include "base/route.hpp"

namespace tether {
namespace {

constexpr size_t kSubnetPrefixBits = 64;
constexpr uint8_t kHopLimit = 64;

}  // namespace

size_t common_bits(const Gid& left, const Gid& right) {
  const auto [ours, theirs] = std::ranges::mismatch(left, right);
  if (ours == left.end()) return 8 * left.size();
  return 8 * static_cast<size_t>(ours - left.begin()) +
         static_cast<size_t>(std::countl_zero(std::to_integer<uint8_t>(*ours ^ *theirs)));
}

Gid gid_of(const Ip& ip) {
  Gid gid{};
  gid[10] = gid[11] = std::byte{0xff};
  std::ranges::copy(ip.bytes(), gid.end() - ip.bytes().size());
  return gid;
}

bool PortAddress::has_route_to(const Gid& peer) const {
  return routed_by == 0 || ip_in(peer).is_v6_link_local() ||
         route_interface(ip_in(gid), ip_in(peer), routed_by).status().error() != FI_ENETUNREACH;
}

std::optional<size_t> PortAddress::affinity_to(const QueuePairAddress& peer) const {
  if (is_ethernet != (peer.is_ethernet != 0)) return std::nullopt;
  if (!is_ethernet) return std::min(common_bits(gid, peer.gid), kSubnetPrefixBits);
  if (ip_in(gid).family() != ip_in(peer.gid).family()) return std::nullopt;
  return std::min(common_bits(gid, peer.gid),
                  ip_in(gid).family() == AF_INET ? kMostTellingBits : kSubnetPrefixBits);
}

// A peer that is known only by its LID has no GID.
ibv_ah_attr PortAddress::path_to(const Gid& peer_gid, uint16_t peer_lid) const {
  ibv_ah_attr path{};
  path.dlid = peer_lid;
  path.sl = service_level;
  path.port_num = port;
  path.is_global = needs_gid || (peer_gid != Gid{} && common_bits(gid, peer_gid) < kSubnetPrefixBits);
  path.grh.dgid = std::bit_cast<ibv_gid>(peer_gid);
  path.grh.sgid_index = gid_index;
  path.grh.hop_limit = kHopLimit;
  path.grh.traffic_class = traffic_class;
  return path;
}

}  // namespace tether
