// The second of the two contracts that links keep: a lane moves bulk between two processes' memory, in no
// order.
//
//  1. Nothing blocks. Each read comes back exactly once, inside EventLoop::poll().
//  2. A read that fails may have written any part of its range. Its piece can then go another way.
#pragma once

#include "base/callback.hpp"
#include "base/status.hpp"
#include "memory/memory_region.hpp"
#include "wire/rts.hpp"

namespace tether {

struct LaneLimits {
  size_t alignment;  // of a read's source and length. 0: it reads no longer, which may happen at any time.
  size_t largest_read;
};

struct RemoteRead {
  MutableBytes target;
  uint64_t address;
  RemoteKey key;
  // FI_ECONNABORTED: the lane is ending. FI_EOPNOTSUPP: this range cannot be read, though others may.
  Callback<Status> on_done;
};

// A `region` is null, or may hold the memory in question. It is valid only during the call.
class Lane {
 public:
  const LaneLimits& limits() const { return limits_; }
  bool can_read() const { return limits_.alignment != 0; }

  // Whether a read is now faster than two copies through the stream, of which each side makes one.
  virtual bool beats_copies() const { return true; }

  // Lets the peer read `memory`, once a frame has brought it the key. An empty key means that it cannot.
  virtual RemoteKey expose(Bytes memory, MemoryRegion* region) = 0;
  // A read that this overtakes fails, and may end the link.
  virtual void revoke(const RemoteKey& key) = 0;
  virtual void get(const RemoteRead& read, MemoryRegion* region) = 0;
  // For good. Each read that is left fails, and only one that a device has begun can still land.
  virtual void stop_reading() { limits_.alignment = 0; }

 protected:
  explicit Lane(const LaneLimits& limits) : limits_(limits) {}
  ~Lane() = default;

 private:
  LaneLimits limits_;
};

}  // namespace tether
