// Asks hwloc for the CPUs at our disposal.
#include "util/bench/cpus.hpp"

#include <stdexcept>
#include <string>

#include "util/common/system.hpp"

namespace tether::bench {

Cpus::Cpus() {
  hwloc_topology_t topology = nullptr;
  check_system(hwloc_topology_init(&topology), "hwloc_topology_init");
  topology_.reset(topology);
  constexpr auto kFlags = HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING;
  check_system(hwloc_topology_set_flags(topology, kFlags), "hwloc_topology_set_flags");
  check_system(hwloc_topology_load(topology), "hwloc_topology_load");
}

CpuPair Cpus::choose(std::span<const unsigned> wanted) const {
  if (wanted.empty()) return first_two();
  return {find(wanted[0])->os_index, find(wanted[1])->os_index};
}

void Cpus::pin(unsigned cpu) const {
  check_system(hwloc_set_cpubind(topology_.get(), find(cpu)->cpuset, HWLOC_CPUBIND_THREAD),
               "hwloc_set_cpubind");
}

hwloc_obj_t Cpus::find(unsigned cpu) const {
  if (hwloc_obj_t found = hwloc_get_pu_obj_by_os_index(topology_.get(), cpu)) return found;
  throw std::runtime_error("CPU " + std::to_string(cpu) + " is not available to this process");
}

// Two threads of one core share its caches, which flatters a provider, so they are the last resort.
CpuPair Cpus::first_two() const {
  for (const hwloc_obj_type_t type : {HWLOC_OBJ_CORE, HWLOC_OBJ_PU}) {
    if (hwloc_get_nbobjs_by_type(topology_.get(), type) < 2) continue;
    const auto first_cpu = [&](unsigned index) {
      hwloc_obj_t object = hwloc_get_obj_by_type(topology_.get(), type, index);
      return static_cast<unsigned>(hwloc_bitmap_first(object->cpuset));
    };
    return {first_cpu(0), first_cpu(1)};
  }
  throw std::runtime_error("two CPUs are needed, and only one is available to this process");
}

}  // namespace tether::bench
