// Which of this host's addresses a TCP call leaves from.
#pragma once

#include "base/interface_filter.hpp"
#include "base/interfaces.hpp"
#include "base/route.hpp"
#include "link/transport.hpp"

namespace tether {

// A worker's copy of the host's addresses, so that a thousand calls do not ask the kernel a thousand times.
class KnownAddresses {
 public:
  const std::vector<HostAddress>& get() {
    if (now() >= stale_at_) {
      addresses_ = host_addresses();
      stale_at_ = now() + std::chrono::milliseconds(addresses_.empty() ? 0 : 500);
    }
    return addresses_;
  }

  // Null unless the host has `ip`. It may have got it just now.
  const HostAddress* find(const std::optional<Ip>& ip) {
    if (std::ranges::count(addresses_, ip, &HostAddress::ip) == 0) stale_at_ = {};
    const auto found = std::ranges::find(get(), ip, &HostAddress::ip);
    return found != addresses_.end() ? &*found : nullptr;
  }

 private:
  std::vector<HostAddress> addresses_;
  Time stale_at_;
};

// Nothing if the kernel may choose. FI_ENETUNREACH if no address that may be used leads there.
inline Result<std::optional<HostAddress>> source_for(const Destination& destination, KnownAddresses& known,
                                                     const InterfaceFilter& filter) {
  const Ip& target = destination.ip;
  const uint32_t only =
      destination.exit && destination.exit->kind == LinkKind::kTcp ? destination.exit->number : 0;
  const bool is_rail = only != 0 && destination.rail_choice.has_value();
  auto usual = route_source(target);
  // With source routing there may be a route only for a socket that is bound.
  if (only == 0 && filter.empty() && !target.is_v6_link_local() && usual.status().error() != FI_ENETUNREACH)
    return {std::nullopt};
  if (usual.status().is_exhaustion()) return usual.status();
  const std::vector<HostAddress>& addresses = known.get();
  // A rail must really leave by its interface, and lead to another host.
  if (is_rail && std::ranges::count(addresses, target, &HostAddress::ip) > 0) return Status(FI_ENETUNREACH);

  const auto merit = [&](const HostAddress& address) {
    const Ip& ip = address.ip();
    if (!filter.allows(address.interface, ip) || (only != 0 && address.index != only) ||
        ip.family() != target.family() || ip.is_v6_link_local() != target.is_v6_link_local())
      return 0;
    if (usual.ok() && *usual == ip) return 4;
    if (ip.is_v6_link_local()) return address.has_carrier ? 2 : 1;
    if (ip.is_loopback()) return 0;
    auto leaves_by = route_interface(ip, target);
    const bool is_neighbour = address.subnet.contains(target);
    if (leaves_by.ok() && (*leaves_by == address.index || address.is_on_loopback))
      return is_neighbour ? 3 : 2;
    return is_neighbour && (!is_rail || leaves_by.status().error() == FI_ENOSYS) ? 1 : 0;
  };
  std::optional<HostAddress> best;
  for (int best_merit = 0; const HostAddress& address : addresses) {
    if (const int own = merit(address); own > best_merit)
      std::tie(best, best_merit) = std::pair(address, own);
  }
  if (!best) return Status(FI_ENETUNREACH);
  return best;
}

}  // namespace tether
