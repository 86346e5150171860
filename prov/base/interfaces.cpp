// This host's network interfaces and their IP addresses, as the kernel has them.
#include "base/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "base/cancellation.hpp"
#include "base/fd.hpp"

namespace tether {
namespace {

constexpr size_t kMostAddressesWithoutNetlink = 256;

void add_if_up(std::vector<HostAddress>& found, const char* name, unsigned flags, const sockaddr* address,
               const sockaddr* netmask) {
  const auto location = Location::from_sockaddr(address, sizeof(sockaddr_in6));
  if (!location || (flags & IFF_UP) == 0) return;
  const Location mask = Location::from_sockaddr(netmask, sizeof(sockaddr_in6)).value_or(Location{});
  size_t bits = 0;
  for (const std::byte part : mask.ip.bytes())
    bits += static_cast<size_t>(std::popcount(std::to_integer<uint8_t>(part)));
  found.push_back({name,
                   if_nametoindex(name),
                   {location->ip, bits > 0 ? bits : 8 * location->ip.bytes().size()},
                   (flags & IFF_LOOPBACK) != 0,
                   (flags & IFF_RUNNING) != 0});
}

std::vector<HostAddress> addresses_without_netlink() {
  const Fd kernel(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  std::vector<ifreq> entries(kMostAddressesWithoutNetlink);
  ifconf list{static_cast<int>(std::span(entries).size_bytes()), {}};
  list.ifc_req = entries.data();
  std::vector<HostAddress> found;
  if (ioctl(kernel.get(), SIOCGIFCONF, &list) != 0) return found;
  for (const ifreq& entry : std::span(entries).first(static_cast<size_t>(list.ifc_len) / sizeof(ifreq))) {
    ifreq flags = entry;
    ifreq mask = entry;
    if (ioctl(kernel.get(), SIOCGIFFLAGS, &flags) == 0 && ioctl(kernel.get(), SIOCGIFNETMASK, &mask) == 0)
      add_if_up(found, entry.ifr_name, static_cast<uint16_t>(flags.ifr_flags), &entry.ifr_addr,
                &mask.ifr_netmask);
  }
  return found;
}

// /sys may be that of another network namespace, so the driver is asked.
bool ask_driver(const std::string& device, uint32_t command, auto& question) {
  const Fd kernel(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  device.copy(request.ifr_name, sizeof request.ifr_name - 1);
  question.cmd = command;
  request.ifr_data = reinterpret_cast<char*>(&question);
  return ioctl(kernel.get(), SIOCETHTOOL, &request) == 0;
}

std::string driver_of(const std::string& device) {
  ethtool_drvinfo info{};
  return ask_driver(device, ETHTOOL_GDRVINFO, info) ? info.driver : "";
}

}  // namespace

std::vector<HostAddress> host_addresses() {
  const NoCancellation no_cancellation;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return addresses_without_netlink();
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<HostAddress> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next)
    add_if_up(found, entry->ifa_name, entry->ifa_flags, entry->ifa_addr, entry->ifa_netmask);
  return found;
}

bool is_bridge(const std::string& device) { return driver_of(device) == "bridge"; }

DeviceFacts facts_of(const std::string& device) {
  const std::string driver = driver_of(device);
  ethtool_cmd link{};
  const bool has_speed = driver != "bridge" && driver != "veth" && driver != "tun" &&
                         ask_driver(device, ETHTOOL_GSET, link) &&
                         ethtool_cmd_speed(&link) != static_cast<uint32_t>(SPEED_UNKNOWN);
  return {driver == "bridge", has_speed ? ethtool_cmd_speed(&link) : 0};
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

// Binding is a quick way to learn that it is not. It proves no more, since a host may allow any address.
bool is_local(const Ip& ip) {
  if (ip.is_loopback()) return true;
  const SocketAddress address({ip, 0});
  const Fd probe(socket(ip.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (bind(probe.get(), address.get(), address.length()) != 0 && errno == EADDRNOTAVAIL) return false;
  auto source = route_source(ip);
  return (source.ok() && *source == ip) || std::ranges::count(host_addresses(), ip, &HostAddress::ip) > 0;
}

}  // namespace tether
