// Keeps a few MiB of long buffers for their next use. The allocator would give their pages back to the
// kernel, and faulting them in again takes several times as long as filling them.
#pragma once

#include <array>
#include <bit>
#include <vector>

#include "base/bytes.hpp"

namespace tether {

class BufferPool {
 public:
  using Buffer = std::vector<std::byte>;

  // An empty one with room for `length` bytes.
  Buffer take(size_t length) {
    const size_t size = size_for(length);
    Buffer buffer;
    if (size >= kSizes || spare_[size].empty()) {
      buffer.reserve(size < kSizes ? capacity_of(size) : length);
      return buffer;
    }
    buffer = std::move(spare_[size].back());
    spare_[size].pop_back();
    kept_ -= buffer.capacity();
    return buffer;
  }

  // It may come from anywhere.
  void give(Buffer buffer) noexcept try {
    const size_t size = size_for(buffer.capacity());
    const size_t capacity = buffer.capacity();
    if (size >= kSizes || capacity != capacity_of(size) || kept_ + capacity > kMostKept) return;
    buffer.clear();
    spare_[size].push_back(std::move(buffer));
    kept_ += capacity;
  } catch (const std::bad_alloc&) {
    return;
  }

 private:
  // Each size is a power of two from 512 B to 256 KiB, and room for headers.
  static constexpr size_t kSizes = 10;
  static constexpr size_t kLeast = 512;
  static constexpr size_t kHeaders = 256;
  static constexpr size_t kMostKept = 8 << 20;

  static size_t capacity_of(size_t size) { return (kLeast << size) + kHeaders; }
  static size_t size_for(size_t length) {
    return std::bit_width((std::max(length, kHeaders + 1) - kHeaders - 1) / kLeast);
  }

  std::array<std::vector<Buffer>, kSizes> spare_;  // the warm ones are at the back
  size_t kept_ = 0;
};

}  // namespace tether
