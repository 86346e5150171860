// The second of the two contracts that links keep: a lane moves bulk between two processes' memory, in no
// order.
//
//  1. Nothing blocks. Each read or write comes back exactly once, inside EventLoop::poll().
//  2. One that fails may have written any part of its range. Its piece can then go another way.
#pragma once

#include "base/callback.hpp"
#include "base/status.hpp"
#include "memory/memory_region.hpp"
#include "wire/rts.hpp"

namespace tether {

struct LaneLimits {
  size_t alignment;     // of a read's source and length. 0: it reads no longer, which may happen at any time.
  size_t largest_read;  // or write
  size_t shortest_message = 0;  // that is ever worth reading
};

struct RemoteRead {
  MutableBytes target;
  uint64_t address;
  RemoteKey key;
  // FI_ECONNABORTED: the lane is ending. FI_EOPNOTSUPP: this range cannot be read, though others may.
  Callback<Status> on_done;
  Bytes buffer = {};  // that `target` is a part of, if other reads may take other parts next time
};

// It is done once its bytes are in the peer's memory.
struct RemoteWrite {
  Bytes source;
  uint64_t address;
  RemoteKey key;
  Callback<Status> on_done;
};

// Here and below, a `region` is null, or holds the memory in question. It is valid only during the call.
//
// What a lane can also do if its NIC reaches memory unaided. Such reads and writes need no alignment, and
// fail only when the lane ends or has stopped reading.
class DirectLane {
 public:
  // Lets the peer use all of `region` in the ways of `access`, until that drops its registrations.
  virtual std::optional<Segment> grant(MemoryRegion& region, uint64_t access) = 0;
  virtual void put(const RemoteWrite& write, MemoryRegion* region) = 0;

 protected:
  ~DirectLane() = default;
};

class Lane {
 public:
  const LaneLimits& limits() const { return limits_; }
  bool can_read() const { return limits_.alignment != 0; }

  virtual DirectLane* direct() { return nullptr; }

  // Whether a read is now faster than two copies through the stream, of which each side makes one.
  virtual bool beats_copies() const { return true; }

  // Lets the peer read `memory`, once a frame has brought it the key. An empty key means that it cannot, or
  // that copies would cost less.
  virtual RemoteKey expose(Bytes memory, MemoryRegion* region) = 0;
  // A read that this overtakes fails, and may end the link.
  virtual void revoke(const RemoteKey& key) = 0;
  // In place of that, once the peer has said that it is done. The key may work for a moment longer.
  virtual void retire(const RemoteKey& key) { revoke(key); }
  virtual void get(const RemoteRead& read, MemoryRegion* region) = 0;
  // For good. Each read or write that is left fails, and only one that a device has begun can still land.
  virtual void stop_reading() { limits_.alignment = 0; }

 protected:
  explicit Lane(const LaneLimits& limits) : limits_(limits) {}
  ~Lane() = default;

 private:
  LaneLimits limits_;
};

}  // namespace tether
