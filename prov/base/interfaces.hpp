// This host's network interfaces and their IP addresses, as the kernel has them.
#pragma once

#include <string>
#include <vector>

#include "base/ip.hpp"
#include "base/status.hpp"

namespace tether {

struct HostAddress {
  std::string device() const { return interface.substr(0, interface.find(':')); }
  const Ip& ip() const { return subnet.ip; }

  std::string interface;  // or its alias, such as eth0:1
  uint32_t index;
  Subnet subnet;
  bool is_on_loopback;
  bool has_carrier;
};

// Of the interfaces that are up. Where netlink is denied, only their IPv4 addresses are known.
std::vector<HostAddress> host_addresses();

// The interface that has `ip`, and never its alias.
std::optional<std::string> device_with(const Ip& ip);

// What an interface's driver says.
struct DeviceFacts {
  bool is_bridge = false;
  uint32_t megabits = 0;  // a second; 0 if it is unknown, or made up by a virtual device
};
DeviceFacts facts_of(const std::string& device);
// Quicker, since a NIC may have to ask its firmware for its speed.
bool is_bridge(const std::string& device);

// What fi_info shows of an interface. Whatever the kernel does not say is empty or 0.
struct DeviceDetails {
  std::string name;
  std::string driver;
  std::string firmware;
  std::string bus;      // the driver's words for its place, which on PCI are its address
  std::string network;  // Ethernet or InfiniBand
  std::string mac;
  size_t mtu = 0;
  uint32_t megabits = 0;
  bool has_carrier = false;
  bool is_loopback = false;
};
DeviceDetails details_of(const std::string& device);

// The address from which this host would reach `target`. It sends nothing.
Result<Ip> route_source(const Ip& target);

bool is_local(const Ip& ip);

}  // namespace tether
