// How near an RDMA device is to this process.
#include "link/verbs/locality.hpp"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <sched.h>

#include <map>
#include <memory>

namespace tether {
namespace {

using CpusByDevice = std::map<std::string, cpu_set_t>;

// The CPUs of the smallest part of the machine that has each device.
CpusByDevice load_device_cpus() {
  CpusByDevice found;
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return found;
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (hwloc_topology_load(topology) != 0) return found;
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_osdev(topology, device)) != nullptr;) {
    if (device->name == nullptr) continue;
    hwloc_cpuset_to_glibc_sched_affinity(topology, hwloc_get_non_io_ancestor_obj(topology, device)->cpuset,
                                         &found[device->name], sizeof(cpu_set_t));
  }
  return found;
}

}  // namespace

// First, by how many of our CPUs lie outside the device's part; then by how large that part is.
size_t distance_to_device(const std::string& name) {
  static const CpusByDevice cpus_by_device = load_device_cpus();
  const auto device = cpus_by_device.find(name);
  cpu_set_t ours;
  if (device == cpus_by_device.end() || sched_getaffinity(0, sizeof ours, &ours) != 0) return SIZE_MAX;
  cpu_set_t shared;
  CPU_AND(&shared, &ours, &device->second);
  const int outside = CPU_COUNT(&ours) - CPU_COUNT(&shared);
  return static_cast<size_t>(outside) * (CPU_SETSIZE + 1) + static_cast<size_t>(CPU_COUNT(&device->second));
}

}  // namespace tether
