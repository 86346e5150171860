// How near an RDMA device is to this process.
#pragma once

#include <string>

namespace tether {

// Smaller is nearer. The first call loads hwloc's topology, which takes milliseconds.
size_t distance_to_device(const std::string& name);

}  // namespace tether
