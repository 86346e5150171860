// How near an RDMA device is to this process.
#pragma once

#include <string>

namespace tether {

// Smaller is nearer. It reads a file each time, and the calling thread's affinity.
size_t distance_to_device(const std::string& name);

}  // namespace tether
