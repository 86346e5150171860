// The interfaces and RDMA ports that this host has, and those of them that Tether chooses.
#include <algorithm>
#include <fstream>
#include <map>
#include <set>

#include "util/doctor/checks.hpp"
#include "util/doctor/environment.hpp"
#include "util/doctor/station.hpp"

namespace tether::doctor {
namespace {

void append(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

std::string place_of(const OwnAddress& address) { return address.ip + " on " + address.interface; }

// A host may have hundreds of containers, so the addresses that have one reason share a short line.
void report_those_left_out(Findings& findings, const std::vector<OwnAddress>& addresses) {
  constexpr size_t kMostShown = 4;
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const OwnAddress& address : addresses) {
    if (!address.is_given) by_reason[address.reason].push_back(place_of(address));
  }
  for (const auto& [reason, places] : by_reason) {
    std::string list;
    for (size_t i = 0; i < std::min(places.size(), kMostShown); ++i) append(list, places[i]);
    if (places.size() > kMostShown) list += " and " + std::to_string(places.size() - kMostShown) + " more";
    findings.add({Verdict::kOk, "interfaces", "peers are not given " + list.append(": ").append(reason)});
  }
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

// The plugin gives this as its reason for having no registration cache.
std::optional<std::string> why_no_rdma_core() {
  const std::string state = is_allowed("verbs") ? Station().explain_cache() : "";
  if (!state.starts_with("off: libibverbs")) return std::nullopt;
  return state.substr(state.find(' ') + 1);
}

}  // namespace

std::optional<std::string> remedy_for_full_range(const std::string& cause) {
  // The plugin does not repeat its warning, so the cause may be the bare error.
  const bool is_full = cause.find("every port of FI_TETHER_PORTS") != std::string::npos ||
                       cause.find(fi_strerror(FI_EADDRINUSE)) != std::string::npos;
  if (!is_full || !variable("FI_TETHER_PORTS")) return std::nullopt;
  return "widen FI_TETHER_PORTS, and the firewall's opening with it, to a port for each endpoint on this "
         "host; `ss -ltnp` shows who holds them";
}

void check_interfaces(Findings& findings) {
  const Warnings warnings;
  std::vector<OwnAddress> addresses;
  try {
    addresses = Station().own_addresses();
  } catch (const std::runtime_error& failure) {
    const std::string cause = warnings.last_or(failure.what());
    return findings.add(
        {Verdict::kError, "interfaces", "no endpoint can be opened: " + cause,
         remedy_for_full_range(cause).value_or(
             "allow this process TCP and Unix sockets; see that the variables above leave a link; and "
             "for any link but shm, have an interface up, if only by `ip link set lo up`")});
  }
  if (addresses.empty()) {
    return findings.add({Verdict::kNote, "interfaces",
                         "no interface is up with an address, so only shared memory works",
                         "for jobs on several hosts, bring an interface up"});
  }
  bool reaches_out = false;
  for (const OwnAddress& address : addresses) {
    if (!address.is_given) continue;
    findings.add(
        {Verdict::kOk, "interfaces", "peers are given " + place_of(address) + ": " + address.reason});
    reaches_out = reaches_out || !(address.ip.starts_with("127.") || address.ip == "[::1]");
  }
  report_those_left_out(findings, addresses);
  if (reaches_out) return;
  findings.add(
      {Verdict::kNote, "interfaces", "with only loopback, no other host can be reached",
       "for jobs on several hosts, bring another interface up, and allow it if FI_TETHER_IFACE is set"});
}

bool check_rdma(Findings& findings) {
  const Warnings warnings;
  const Owned<fi_info> info = find_tether();
  // Without an RDMA port the NIC is TCP's interface, which has no vendor_id.
  const bool has_port = info && info->nic != nullptr && *info->nic->device_attr->vendor_id != '\0';
  const fid_nic* const nic = has_port ? info->nic : nullptr;
  const std::string ports = ports_of_the_kernel();
  if (nic != nullptr && nic->link_attr->state == FI_LINK_UP) {
    findings.add(
        {Verdict::kOk, "rdma", std::string(nic->device_attr->name) + " is chosen first, out of " + ports});
    return true;
  }
  if (const auto obstacle = why_no_rdma_core()) {
    findings.add(
        {ports.empty() ? Verdict::kNote : Verdict::kWarning, "rdma", "RDMA is off: " + *obstacle,
         "for RDMA, install rdma-core 35 or later (Debian: libibverbs1 ibverbs-providers librdmacm1; "
         "RHEL: libibverbs librdmacm)"});
  } else if (ports.empty()) {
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
