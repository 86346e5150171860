// What the kernel says of an RDMA port at one time: its state, its GIDs and its partitions.
#include "link/verbs/port_table.hpp"

#include <endian.h>
#include <ifaddrs.h>
#include <linux/if_packet.h>

#include <tuple>

#include "base/log.hpp"

namespace tether {
namespace {

constexpr uint16_t kFullMember = 0x8000;

// A device's table has the GIDs of every network namespace, and the indexes of their interfaces may be the
// same as ours. So a GID is ours only if our interface has its IP address, or the MAC address that it is made
// from.
const char* interface_with(const ibv_gid_entry& entry, const ifaddrs* all) {
  const Ip ip = ip_in(std::bit_cast<Gid>(entry.gid));
  const ifaddrs* interface = all;
  const auto link_of = [](const ifaddrs* each) {
    return reinterpret_cast<const sockaddr_ll*>(each->ifa_addr);
  };
  while (interface != nullptr &&
         (interface->ifa_addr == nullptr || interface->ifa_addr->sa_family != AF_PACKET ||
          std::cmp_not_equal(link_of(interface)->sll_ifindex, entry.ndev_ifindex)))
    interface = interface->ifa_next;
  if (interface == nullptr) return nullptr;
  if (ip.is_v6_link_local() && std::memcmp(&entry.gid.raw[13], &link_of(interface)->sll_addr[3], 3) == 0)
    return interface->ifa_name;
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    const auto location = Location::from_sockaddr(each->ifa_addr, sizeof(sockaddr_in6));
    if (location && location->ip == ip) return interface->ifa_name;
  }
  return nullptr;
}

}  // namespace

Result<PortTable> PortTable::read(const Device& device, uint8_t port) {
  PortTable table(device, port);
  Status status = verbs_status(ibv_query_port(&device.context(), port, &table.facts_));
  if (status.ok()) status = table.read_gids();
  if (!status.ok()) return status;
  return table;
}

Status PortTable::read_gids() {
  std::vector<ibv_gid_entry> entries(static_cast<size_t>(facts_.gid_tbl_len) *
                                     device_->facts().phys_port_cnt);
  const ssize_t count = ibv_query_gid_table(&device_->context(), entries.data(), entries.size(), 0);
  if (count < 0) return Status(static_cast<int>(-count));
  const NoCancellation no_cancellation;
  ifaddrs* interfaces = nullptr;
  if (is_ethernet() && getifaddrs(&interfaces) != 0) return Status::from_errno();
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(interfaces, freeifaddrs);
  for (const ibv_gid_entry& entry : std::span(entries).first(static_cast<size_t>(count))) {
    const char* const interface = is_ethernet() ? interface_with(entry, interfaces) : "";
    if (entry.port_num != port_ || entry.gid_index > UINT8_MAX || interface == nullptr) continue;
    gids_.push_back({std::bit_cast<Gid>(entry.gid), static_cast<uint8_t>(entry.gid_index),
                     entry.gid_type == IBV_GID_TYPE_ROCE_V2, entry.ndev_ifindex, interface});
  }
  return {};
}

// No subnet excludes a link-local GID, so one counts only on a port that has no other.
bool PortTable::is_left_out_by(const Params& params) const {
  const auto is_link_local = [](const GidEntry& entry) { return ip_in(entry.gid).is_v6_link_local(); };
  const bool has_no_other = std::ranges::all_of(gids_, is_link_local);
  return is_ethernet() && has_gids() && params.devices.empty() &&
         std::ranges::none_of(gids_, [&](const GidEntry& entry) {
           return (has_no_other || !is_link_local(entry)) && entry.is_allowed_by(params);
         });
}

// RoCE v2 crosses routers, and is what switches are set up for. InfiniBand's first GID is the port's own.
const PortTable::GidEntry* PortTable::gid_towards(const Gid& peer, const Params& params) const {
  const auto merit = [&](const GidEntry& entry) {
    return std::tuple(entry.is_allowed_by(params), entry.is_roce_v2,
                      std::min(common_bits(entry.gid, peer), kMostTellingBits),
                      !ip_in(entry.gid).is_v6_link_local());
  };
  const auto best = params.gid_index ? std::ranges::find(gids_, *params.gid_index, &GidEntry::index)
                    : is_ethernet()  ? std::ranges::max_element(gids_, {}, merit)
                                     : gids_.begin();
  return best != gids_.end() ? &*best : nullptr;
}

std::optional<uint16_t> PortTable::partition_key_at(size_t index) {
  for (__be16 key = 0; partition_keys_.size() <= index; partition_keys_.push_back(be16toh(key))) {
    const NoCancellation no_cancellation;
    if (index >= facts_.pkey_tbl_len ||
        ibv_query_pkey(&device_->context(), port_, static_cast<int>(partition_keys_.size()), &key) != 0)
      return std::nullopt;
  }
  return partition_keys_[index];
}

// Two limited members cannot reach each other, but one may still reach a full one.
std::optional<uint16_t> PortTable::partition_index_for(std::optional<size_t> wanted) {
  std::optional<uint16_t> limited;
  for (uint16_t index = 0; const auto key = partition_key_at(index); ++index) {
    const size_t partition = *key & (kFullMember - 1U);
    if (partition == 0 || partition != wanted.value_or(partition)) continue;
    if ((*key & kFullMember) != 0) return index;
    if (!limited) limited = index;
  }
  return limited;
}

Result<PortAddress> PortTable::address_towards(const Gid& peer, const Params& params) {
  if (!is_up() || !has_gids() || is_left_out_by(params)) return Status(FI_ENETDOWN);
  const GidEntry* const entry = gid_towards(peer, params);
  const auto partition = partition_index_for(params.partition);
  if (entry == nullptr || !partition) {
    log_warning("%s:%d is not used, since it %s", ibv_get_device_name(device_->context().device), port_,
                entry == nullptr   ? "has no GID of this network namespace at FI_TETHER_GID_INDEX"
                : params.partition ? "is not in the partition of FI_TETHER_PKEY"
                                   : "is in no partition");
    return Status(FI_ENETDOWN);
  }
  return PortAddress{.port = port_,
                     .gid_index = entry->index,
                     .gid = entry->gid,
                     .routed_by = entry->is_roce_v2 ? entry->interface_index : 0,
                     .lid = facts_.lid,
                     .partition_index = *partition,
                     .partition_key = partition_keys_[*partition],
                     .mtu = facts_.active_mtu,
                     .is_ethernet = is_ethernet(),
                     .needs_gid = is_ethernet() || (facts_.flags & IBV_QPF_GRH_REQUIRED) != 0,
                     .traffic_class = static_cast<uint8_t>(params.traffic_class.value_or(0)),
                     .service_level = static_cast<uint8_t>(params.service_level),
                     .retry_timeout = params.retry_timeout};
}

bool PortTable::still_has(const PortAddress& address) {
  const auto entry = std::ranges::find(gids_, address.gid_index, &GidEntry::index);
  return is_up() && facts_.lid == address.lid && entry != gids_.end() && entry->gid == address.gid &&
         partition_key_at(address.partition_index) == address.partition_key;
}

}  // namespace tether
