// Which of this host's IP addresses an endpoint may use.
#pragma once

#include <string>
#include <vector>

#include "base/ip.hpp"
#include "base/status.hpp"

namespace tether {

// The addresses of the interfaces in `names`, in that order. With no names, those of every interface
// that is up, with loopback only if there is nothing else. `family` may be AF_UNSPEC.
// Warns, and fails, when there are none.
Result<std::vector<Ip>> usable_ips(std::span<const std::string> names, int family);

// The address from which this host would reach `target`. It sends nothing.
Result<Ip> route_source(const Ip& target);

bool is_local(const Ip& ip);

}  // namespace tether
