// Which of this host's IP addresses an endpoint may use.
#include "base/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <strings.h>

#include <algorithm>
#include <memory>

#include "base/fd.hpp"
#include "base/log.hpp"

namespace tether {
namespace {

struct InterfaceAddress {
  std::string interface;
  Ip ip;
  bool on_loopback;
};

Result<std::vector<InterfaceAddress>> addresses_that_are_up(int family) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return Status::from_errno();
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

  std::vector<InterfaceAddress> found;
  std::vector<InterfaceAddress> without_carrier;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const auto location = Location::from_sockaddr(entry->ifa_addr, sizeof(sockaddr_in6));
    // A link-local address means nothing to a peer without the name of an interface.
    if (!location || (entry->ifa_flags & IFF_UP) == 0 || location->ip.is_v6_link_local()) continue;
    if (family != AF_UNSPEC && family != location->ip.family()) continue;
    ((entry->ifa_flags & IFF_RUNNING) != 0 ? found : without_carrier)
        .push_back({entry->ifa_name, location->ip, (entry->ifa_flags & IFF_LOOPBACK) != 0});
  }
  // An interface without a carrier is kept, behind the others: the kernel can report one a second late.
  found.insert(found.end(), without_carrier.begin(), without_carrier.end());
  return found;
}

std::string names_in(const std::vector<InterfaceAddress>& addresses) {
  std::vector<std::string> names;
  std::string text;
  for (const InterfaceAddress& address : addresses) {
    if (std::ranges::count(names, address.interface) > 0) continue;
    names.push_back(address.interface);
    text += (text.empty() ? "" : ", ") + in_quotes(address.interface);
  }
  return text.empty() ? "none" : text;
}

std::vector<Ip> ips_by_name(const std::vector<InterfaceAddress>& addresses,
                            std::span<const std::string> names) {
  std::vector<Ip> ips;
  for (const std::string& name : names) {
    const bool exact = std::ranges::count(addresses, name, &InterfaceAddress::interface) > 0;
    bool found = false;
    for (const InterfaceAddress& address : addresses) {
      if (exact ? address.interface != name : strcasecmp(address.interface.c_str(), name.c_str()) != 0)
        continue;
      found = true;
      ips.push_back(address.ip);
    }
    if (!found) {
      log_warning("FI_TETHER_IFACE names %s, which is not up with a suitable address; allowed: %s",
                  in_quotes(name).c_str(), names_in(addresses).c_str());
    }
  }
  return ips;
}

std::vector<Ip> ips_by_default(const std::vector<InterfaceAddress>& addresses) {
  const bool only_loopback = std::ranges::all_of(addresses, &InterfaceAddress::on_loopback);
  std::vector<Ip> ips;
  for (const InterfaceAddress& address : addresses) {
    if (address.on_loopback == only_loopback) ips.push_back(address.ip);
  }
  if (ips.empty()) log_warning("no network interface is up with a suitable address, not even loopback");
  return ips;
}

}  // namespace

Result<std::vector<Ip>> usable_ips(std::span<const std::string> names, int family) {
  auto addresses = addresses_that_are_up(family);
  if (!addresses.ok()) return addresses.status();
  std::vector<Ip> ips = names.empty() ? ips_by_default(*addresses) : ips_by_name(*addresses, names);
  if (ips.empty()) return Status(FI_ENODATA);
  return ips;
}

Result<Ip> route_source(const Ip& target) {
  constexpr uint16_t kAnyPort = 9;
  const SocketAddress address({target, kAnyPort});
  const Fd probe(socket(target.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!probe.valid() || connect(probe.get(), address.get(), address.length()) != 0)
    return Status::from_errno();
  const auto source = local_end_of(probe.get());
  if (!source) return Status::from_errno();
  return source->ip;
}

bool is_local(const Ip& ip) {
  if (ip.is_loopback()) return true;
  auto source = route_source(ip);
  return source.ok() && *source == ip;
}

}  // namespace tether
