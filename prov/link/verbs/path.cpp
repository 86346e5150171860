// The addresses of an RDMA port, and the way from one of them to a peer's.
#include "link/verbs/path.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

namespace tether {
namespace {

constexpr size_t kSubnetPrefixBits = 64;
// Of an IPv4 address in a GID, the first 24 bits. More would only rank the hosts of one subnet.
constexpr size_t kMostTellingBits = 120;
constexpr uint8_t kHopLimit = 64;

size_t common_bits(const Gid& left, const Gid& right) {
  const auto [ours, theirs] = std::ranges::mismatch(left, right);
  if (ours == left.end()) return 8 * left.size();
  return 8 * static_cast<size_t>(ours - left.begin()) +
         static_cast<size_t>(std::countl_zero(std::to_integer<uint8_t>(*ours ^ *theirs)));
}

}  // namespace

Gid gid_of(const Ip& ip) {
  Gid gid{};
  gid[10] = gid[11] = std::byte{0xff};
  std::ranges::copy(ip.bytes(), gid.end() - ip.bytes().size());
  return gid;
}

Result<PortAddress> PortAddress::of(ibv_context& context, uint8_t port, const Gid& peer) {
  ibv_port_attr facts{};
  if (const Status status = verbs_status(ibv_query_port(&context, port, &facts)); !status.ok()) return status;
  if (facts.state != IBV_PORT_ACTIVE) return Status(FI_ENETDOWN);
  ibv_device_attr device{};
  if (const Status status = verbs_status(ibv_query_device(&context, &device)); !status.ok()) return status;
  std::vector<ibv_gid_entry> entries(static_cast<size_t>(facts.gid_tbl_len) * device.phys_port_cnt);
  const ssize_t count = ibv_query_gid_table(&context, entries.data(), entries.size(), 0);
  if (count < 0) return Status(static_cast<int>(-count));
  entries.resize(static_cast<size_t>(count));
  std::erase_if(entries, [&](const ibv_gid_entry& entry) {
    return entry.port_num != port || entry.gid_index > UINT8_MAX;
  });
  if (entries.empty()) return Status(FI_ENETDOWN);

  // RoCE v2 crosses routers, and is what switches are set up for. InfiniBand's first GID is the port's own.
  const bool is_ethernet = facts.link_layer == IBV_LINK_LAYER_ETHERNET;
  const auto merit = [&](const ibv_gid_entry& entry) {
    const auto gid = std::bit_cast<Gid>(entry.gid);
    return std::tuple(entry.gid_type == IBV_GID_TYPE_ROCE_V2,
                      std::min(common_bits(gid, peer), kMostTellingBits), !ip_in(gid).is_v6_link_local());
  };
  const ibv_gid_entry& best = is_ethernet ? *std::ranges::max_element(entries, {}, merit) : entries.front();
  return PortAddress{.port = port,
                     .gid_index = static_cast<uint8_t>(best.gid_index),
                     .gid = std::bit_cast<Gid>(best.gid),
                     .lid = facts.lid,
                     .mtu = facts.active_mtu,
                     .is_ethernet = is_ethernet,
                     .needs_gid = is_ethernet || (facts.flags & IBV_QPF_GRH_REQUIRED) != 0};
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
  path.port_num = port;
  path.is_global = needs_gid || (peer_gid != Gid{} && common_bits(gid, peer_gid) < kSubnetPrefixBits);
  path.grh.dgid = std::bit_cast<ibv_gid>(peer_gid);
  path.grh.sgid_index = gid_index;
  path.grh.hop_limit = kHopLimit;
  return path;
}

}  // namespace tether
