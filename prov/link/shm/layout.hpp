// What lies in shared memory. All of it starts as zeros, and a page costs nothing until it is touched.
#pragma once

#include <array>
#include <atomic>

#include "link/stream.hpp"

namespace tether {

inline constexpr size_t kLine = 64;
// x86 fetches lines in aligned pairs, so words with different writers keep this far apart.
inline constexpr size_t kApart = 2 * kLine;

inline constexpr uint32_t kRingSlots = 256;
// Of one record, in slots. Longer frames go through the pool, so that the ring holds many.
inline constexpr uint32_t kLongestRun = 18;

inline constexpr size_t kChunkBytes = 68 << 10;
inline constexpr uint32_t kChunks = 256;
inline constexpr size_t kPoolBytes = kChunks * kChunkBytes;
static_assert(kChunkBytes >= kLargestFrame + kLine);

// Set in a word by the side that waits for it to change. Whoever finds it there writes to the socket.
inline constexpr uint64_t kAsleep = uint64_t{1} << 63;

enum class RecordKind : uint8_t {
  kFrame = 1,
  kPooledFrame,  // a PoolReference
  kPooledBulk    // a PoolReference to a label, and the bytes behind it
};

// A record starts at a slot and runs on over as many as it needs, their stamps included.
struct alignas(kLine) Slot {
  std::atomic<uint32_t> stamp;  // the slot's position in the stream, plus 1; written last
  std::atomic<uint32_t> shape;  // the RecordKind in the top byte, and the length
  std::array<std::byte, kLine - 8> bytes;
};

// Offsets from kPoolBytes up lie in the writer's reserve.
struct PoolReference {
  uint32_t offset;
  uint32_t length;
};

// One direction of a pair.
struct Ring {
  alignas(kApart) std::atomic<uint64_t> consumed;  // the reader's position, published in batches; kAsleep
  std::atomic<uint64_t> reader_gone;               // not 0 once the reader will take no more records
  alignas(kApart) std::atomic<uint64_t> bell;  // what to set in the reader's doorbell; 0 while it polls us
  // A record never wraps: it runs on into the spare slots, and the first slots sit that lap out.
  alignas(kApart) std::array<Slot, kRingSlots + kLongestRun> slots;
};

// Made by the dialler, who writes the first ring.
struct PairMemory {
  std::array<Ring, 2> rings;
  // A chunk for the writer of each ring. It is touched only when other readers hold all of the pool.
  alignas(4096) std::array<std::array<std::byte, kChunkBytes>, 2> reserves;
};

// One for each worker, mapped by all of its peers.
struct HomeMemory {
  alignas(kApart) std::atomic<uint64_t> doorbell;  // a bit for each group of rings; kAsleep
  // Written by the owner alone, for frames that are too long to be worth ring space.
  alignas(4096) std::array<std::byte, kPoolBytes> pool;
};

static_assert(sizeof(Slot) == kLine && std::atomic<uint64_t>::is_always_lock_free);

}  // namespace tether
