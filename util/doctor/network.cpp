// The interfaces and RDMA ports that this host has, and those of them that Tether chooses.
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "util/doctor/checks.hpp"
#include "util/doctor/environment.hpp"
#include "util/doctor/station.hpp"

namespace tether::doctor {
namespace {

void append(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

std::string ip_text(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6))
    getnameinfo(address, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

// Each port as "mlx5_0:1 ACTIVE".
std::string ports_of_the_kernel() {
  namespace fs = std::filesystem;
  std::set<std::string> ports;
  std::error_code absent;
  for (const fs::path& device : fs::directory_iterator("/sys/class/infiniband", absent)) {
    for (const fs::path& port : fs::directory_iterator(device / "ports", absent)) {
      std::string number;
      std::string state;
      std::ifstream(port / "state") >> number >> state;
      ports.insert(device.filename().string() + ":" + port.filename().string() + " " + state);
    }
  }
  std::string list;
  for (const std::string& port : ports) append(list, port);
  return list;
}

}  // namespace

void check_interfaces(Findings& findings) {
  const Warnings warnings;
  std::vector<std::string> ips;
  try {
    ips = Station().ips();
  } catch (const std::runtime_error& failure) {
    return findings.add({Verdict::kError, "interfaces",
                         "no endpoint can be opened: " + warnings.last_or(failure.what()),
                         "have an interface up, if only by `ip link set lo up`; allow this process TCP and "
                         "Unix sockets; and see that the variables above leave a link"});
  }
  ifaddrs* first = nullptr;
  check_system(getifaddrs(&first), "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

  std::string chosen;
  std::set<std::string> used;
  bool reaches_out = false;
  for (const std::string& ip : ips) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (ip_text(entry->ifa_addr) != ip) continue;
      append(chosen, ip + " (" + entry->ifa_name + ")");
      used.insert(entry->ifa_name);
      reaches_out = reaches_out || (entry->ifa_flags & IFF_LOOPBACK) == 0;
    }
  }
  std::string others;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (used.insert(entry->ifa_name).second)
      append(others, entry->ifa_name + std::string((entry->ifa_flags & IFF_UP) != 0 ? "" : " (down)"));
  }
  const std::string text = "peers are given " + chosen + (others.empty() ? "" : "; not used: " + others);
  if (reaches_out) return findings.add({Verdict::kOk, "interfaces", text});
  findings.add(
      {Verdict::kNote, "interfaces", text + "; with only loopback, no other host can be reached",
       "for jobs on several hosts, bring another interface up, and name it if FI_TETHER_IFACE is set"});
}

bool check_rdma(Findings& findings) {
  const Warnings warnings;
  const Owned<fi_info> info = find_tether();
  const fid_nic* const nic = info ? info->nic : nullptr;
  const std::string ports = ports_of_the_kernel();
  if (nic != nullptr && nic->link_attr->state == FI_LINK_UP) {
    findings.add(
        {Verdict::kOk, "rdma", std::string(nic->device_attr->name) + " is chosen first, out of " + ports});
    return true;
  }
  if (ports.empty()) {
    findings.add({Verdict::kOk, "rdma",
                  std::string("there is no RDMA port") +
                      (is_allowed("tcp") ? ", so other hosts are reached over TCP" : "")});
  } else if (nic != nullptr) {
    findings.add({Verdict::kWarning, "rdma", "no port that Tether may use is up: " + ports,
                  "check the cable, and the subnet manager or the port's interface"});
  } else {
    findings.add({Verdict::kWarning, "rdma", "Tether uses none of " + ports,
                  "allow verbs in FI_TETHER_LINKS, check that ibv_devinfo can open the device, and build "
                  "Tether with rdma-core"});
  }
  return false;
}

}  // namespace tether::doctor
