// What a link has asked of an RDMA device. Emulated time means nothing, but these counts hold anywhere.
#pragma once

#include <cstdint>

namespace tether {

struct WorkCounts {
  uint64_t work_requests = 0;  // on send queues
  uint64_t signalled = 0;
  uint64_t registrations = 0;
  uint64_t ring_writes = 0;
  uint64_t pinned = 0;  // bytes, now
  // Queue pairs that were connected by each carrier.
  uint64_t by_tcp = 0;
  uint64_t by_datagram = 0;
  uint64_t by_cm = 0;
  // Of the registration cache.
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  uint64_t commands = 0;  // to the kernel, that make or destroy a registration or a window
};

}  // namespace tether
