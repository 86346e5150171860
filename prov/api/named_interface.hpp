// An interface's name as the domain's: whether fi_getinfo can honour it, and where it offers one unasked.
#pragma once

#include "base/address_choice.hpp"
#include "base/log.hpp"
#include "wire/address.hpp"

namespace tether {

// The name may be meant for another provider, so a refusal is no warning.
inline bool may_use_interface(const std::string& name, int family, const InterfaceFilter& filter,
                              const HostView& host) {
  std::vector<HostAddress> own = host.addresses;
  const auto leaves_none = [&](const char* cause, auto is_unfit) {
    std::erase_if(own, is_unfit);
    if (own.empty()) log_info("domain_attr->name is %s, %s", in_quotes(name).c_str(), cause);
    return own.empty();
  };
  return !leaves_none("which is neither \"tether\" nor an interface that is up with an address",
                      [&](const HostAddress& each) { return each.interface != name; }) &&
         !leaves_none(
             "an interface with no address of the family in addr_format",
             [&](const HostAddress& each) { return family != AF_UNSPEC && each.ip().family() != family; }) &&
         !leaves_none("an interface that FI_TETHER_IFACE leaves out",
                      [&](const HostAddress& each) { return !filter.allows(name, each.ip()); });
}

// Drops the IPs of an explicit source that the named interface does not have. False if that leaves none.
inline bool confine_to_interface(Address& source, const std::string& name, const InterfaceFilter& filter,
                                 const HostView& host) {
  if (source.ips.front().is_any()) return true;
  const std::string asked = source.where();
  const auto is_elsewhere = [&](const Ip& ip) {
    return !filter.allows(name, ip) || std::ranges::none_of(host.addresses, [&](const HostAddress& own) {
      return own.interface == name && (own.ip() == ip || (ip.is_loopback() && own.subnet.contains(ip)));
    });
  };
  source.ips.erase(std::ranges::remove_if(source.ips, is_elsewhere).begin(), source.ips.end());
  if (source.ips.empty()) {
    log_info(
        "domain_attr->name is %s, but the source %s is not on that interface, or FI_TETHER_IFACE leaves it "
        "out",
        in_quotes(name).c_str(), asked.c_str());
  }
  return !source.ips.empty();
}

// The interface that has `ip`, if the settings allow it.
inline std::optional<std::string> usable_interface_with(const Ip& ip, const InterfaceFilter& filter,
                                                        const HostView& host) {
  const auto own = std::ranges::find(host.addresses, ip, &HostAddress::ip);
  if (own == host.addresses.end() || !filter.allows(own->interface, ip)) return std::nullopt;
  return own->interface;
}

}  // namespace tether
