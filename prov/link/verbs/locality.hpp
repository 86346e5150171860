// How near an RDMA device is to this process, by what sysfs says of its place on the PCI bus.
#pragma once

#include <sched.h>

#include <fstream>
#include <optional>

#include "base/text.hpp"

namespace tether {

// Reads a list such as "0-15,32-47".
inline cpu_set_t parse_cpu_list(const std::string& list) {
  cpu_set_t cpus{};
  for (const std::string& range : split(list, ",")) {
    const size_t dash = range.find('-');
    const auto first = parse_count(range.substr(0, dash));
    const auto last = dash == std::string::npos ? first : parse_count(range.substr(dash + 1));
    if (!first || !last) continue;
    for (uint64_t cpu = *first; cpu <= *last && cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

// A subfunction has no list of its own, and lies in the folder of its PCI device. A software device has none.
inline std::optional<cpu_set_t> cpus_beside(const std::string& device) {
  for (const char* file : {"/device/local_cpulist", "/device/../local_cpulist"}) {
    std::string list;
    if (std::ifstream("/sys/class/infiniband/" + device + file) >> list) return parse_cpu_list(list);
  }
  return std::nullopt;
}

// Smaller is nearer: first, by how many of our CPUs are not beside the device; then by how many CPUs are.
inline size_t distance_to_device(const std::string& name) {
  const std::optional<cpu_set_t> local = cpus_beside(name);
  cpu_set_t ours;
  if (!local || sched_getaffinity(0, sizeof ours, &ours) != 0) return SIZE_MAX;
  cpu_set_t shared;
  CPU_AND(&shared, &ours, &*local);
  const int outside = CPU_COUNT(&ours) - CPU_COUNT(&shared);
  return static_cast<size_t>(outside) * (CPU_SETSIZE + 1) + static_cast<size_t>(CPU_COUNT(&*local));
}

}  // namespace tether
