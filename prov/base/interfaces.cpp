// This host's network interfaces and their IP addresses, as the kernel has them.
#include "base/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "base/cancellation.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"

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

std::vector<ifreq> ipv4_entries(const Fd& kernel) {
  std::vector<ifreq> entries(kMostAddressesWithoutNetlink);
  ifconf list{static_cast<int>(std::span(entries).size_bytes()), {}};
  list.ifc_req = entries.data();
  const bool has_list = ioctl(kernel.get(), SIOCGIFCONF, &list) == 0;
  entries.resize(has_list ? static_cast<size_t>(list.ifc_len) / sizeof(ifreq) : 0);
  return entries;
}

std::vector<HostAddress> addresses_without_netlink() {
  const Fd kernel(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  std::vector<HostAddress> found;
  for (const ifreq& entry : ipv4_entries(kernel)) {
    ifreq flags = entry;
    ifreq mask = entry;
    if (ioctl(kernel.get(), SIOCGIFFLAGS, &flags) == 0 && ioctl(kernel.get(), SIOCGIFNETMASK, &mask) == 0)
      add_if_up(found, entry.ifr_name, static_cast<uint16_t>(flags.ifr_flags), &entry.ifr_addr,
                &mask.ifr_netmask);
  }
  return found;
}

// Asks the kernel about one interface. /sys may be that of another network namespace.
class DeviceQuery {
 public:
  explicit DeviceQuery(const std::string& device) {
    device.copy(named_.ifr_name, sizeof named_.ifr_name - 1);
  }

  // All zero if there is no answer.
  ifreq ask(unsigned long command) const {
    ifreq request = named_;
    return ioctl(kernel_.get(), command, &request) == 0 ? request : ifreq{};
  }

  ethtool_drvinfo driver_info() const {
    ethtool_drvinfo info{};
    return ask_driver(ETHTOOL_GDRVINFO, info) ? info : ethtool_drvinfo{};
  }

  uint32_t megabits(const std::string& driver) const {
    ethtool_cmd link{};
    const bool has_speed = driver != "bridge" && driver != "veth" && driver != "tun" &&
                           ask_driver(ETHTOOL_GSET, link) &&
                           ethtool_cmd_speed(&link) != static_cast<uint32_t>(SPEED_UNKNOWN);
    return has_speed ? ethtool_cmd_speed(&link) : 0;
  }

 private:
  bool ask_driver(uint32_t command, auto& question) const {
    ifreq request = named_;
    question.cmd = command;
    request.ifr_data = reinterpret_cast<char*>(&question);
    return ioctl(kernel_.get(), SIOCETHTOOL, &request) == 0;
  }

  Fd kernel_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  ifreq named_{};
};

std::string text_in(std::span<const char> field) {
  return {field.data(), strnlen(field.data(), field.size())};
}

std::string mac_in(const sockaddr& hardware) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char part : std::span(hardware.sa_data).first(ETH_ALEN)) {
    const auto byte = static_cast<uint8_t>(part);
    text += {':', kDigits[byte / 16], kDigits[byte % 16]};
  }
  return text.substr(1);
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

// One ioctl lists the IPv4 addresses, where netlink takes dozens of calls.
std::optional<std::string> device_with(const Ip& ip) {
  if (ip.family() == AF_INET) {
    for (const ifreq& entry : ipv4_entries(Fd(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)))) {
      const auto location = Location::from_sockaddr(&entry.ifr_addr, sizeof entry.ifr_addr);
      if (location && location->ip == ip) return split(text_in(entry.ifr_name), ":").at(0);
    }
  }
  const std::vector<HostAddress> addresses = host_addresses();
  const auto own = std::ranges::find(addresses, ip, &HostAddress::ip);
  return own != addresses.end() ? std::optional(own->device()) : std::nullopt;
}

bool is_bridge(const std::string& device) {
  return text_in(DeviceQuery(device).driver_info().driver) == "bridge";
}

DeviceFacts facts_of(const std::string& device) {
  const DeviceQuery query(device);
  const std::string driver = text_in(query.driver_info().driver);
  return {driver == "bridge", query.megabits(driver)};
}

// The hardware address of IP over InfiniBand is too long for the ioctl.
DeviceDetails details_of(const std::string& device) {
  const DeviceQuery query(device);
  const ethtool_drvinfo info = query.driver_info();
  const sockaddr hardware = query.ask(SIOCGIFHWADDR).ifr_hwaddr;
  const bool is_ethernet = hardware.sa_family == ARPHRD_ETHER;
  return {.name = device,
          .driver = text_in(info.driver),
          .firmware = text_in(info.fw_version),
          .bus = text_in(info.bus_info),
          .network = is_ethernet                               ? "Ethernet"
                     : hardware.sa_family == ARPHRD_INFINIBAND ? "InfiniBand"
                                                               : "",
          .mac = is_ethernet ? mac_in(hardware) : "",
          .mtu = static_cast<size_t>(query.ask(SIOCGIFMTU).ifr_mtu),
          .megabits = query.megabits(text_in(info.driver)),
          .has_carrier = (query.ask(SIOCGIFFLAGS).ifr_flags & IFF_RUNNING) != 0,
          .is_loopback = hardware.sa_family == ARPHRD_LOOPBACK};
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
