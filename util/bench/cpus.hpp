// Chooses the two CPUs that a measurement runs on, and pins a thread to one of them.
#pragma once

#include <hwloc.h>

#include <array>
#include <memory>
#include <span>

namespace tether::bench {

using CpuPair = std::array<unsigned, 2>;

// The part of the machine that this process may run on. CPUs are numbered as the kernel numbers them.
class Cpus {
 public:
  Cpus();

  // Returns the `wanted` pair if it is available, and two separate cores if `wanted` is empty.
  [[nodiscard]] CpuPair choose(std::span<const unsigned> wanted) const;
  void pin(unsigned cpu) const;

 private:
  [[nodiscard]] hwloc_obj_t find(unsigned cpu) const;
  [[nodiscard]] CpuPair first_two() const;

  std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> topology_{nullptr,
                                                                               hwloc_topology_destroy};
};

}  // namespace tether::bench
