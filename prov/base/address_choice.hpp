// Which of this host's IP addresses an endpoint gives to its peers, and in what order.
#pragma once

#include "base/interface_filter.hpp"
#include "base/interfaces.hpp"

namespace tether {

struct RankedAddress {
  // How likely a peer is to reach it, best first.
  enum class Standing {
    kFaster,  // than the interface of the default route, which is then a management network as a rule
    kDefaultRoute,
    kOrdinary,
    kOnLoopback,  // and routable
    kLinkLocal,
    kBridge,
    kNoCarrier,  // it is kept, since the kernel can report a carrier a second late
    kLoopback
  };

  HostAddress address;
  Standing standing;
};

// What the ranking needs to know of a host.
struct HostView {
  static HostView of_this_host();

  std::vector<HostAddress> addresses;
  std::vector<Ip> default_sources;  // of its default routes
  DeviceFacts (*facts_of)(const std::string& device);
};

// A native address has room for several IPs, and a peer tries them all. A sockaddr has room for one, which
// must be the surest.
enum class Room { kSeveral, kOne };

// Those that `filter` allows, best first. `family` may be AF_UNSPEC.
std::vector<RankedAddress> choose_addresses(const HostView& host, const InterfaceFilter& filter, int family,
                                            Room room);

// Their IPs. With no interface up it gives 127.0.0.1, which shared memory can use as a name.
// It warns, and fails, if the settings leave none.
Result<std::vector<Ip>> usable_ips(const HostView& host, const InterfaceFilter& filter, int family,
                                   Room room);
// The same for this host.
Result<std::vector<Ip>> usable_ips(const InterfaceFilter& filter, int family, Room room = Room::kSeveral);

// A line for each address of this host: whether it is among `given`, and why it has its rank.
std::string explain_addresses(const InterfaceFilter& filter, std::span<const Ip> given);

}  // namespace tether
