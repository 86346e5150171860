// How frames lie in a TCP stream: a prefix, a label if it is a bulk frame, the bytes, and their CRC32C if
// they are checked.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tether {

struct TcpPrefix {
  static constexpr uint32_t kBulk = 1U << 31;
  // The sender's kernel may hold later frames back until this one is acknowledged.
  static constexpr uint32_t kInBurst = 1U << 30;

  static constexpr uint32_t kChecked = 1U << 29;

  // A frame that is not bulk has label 0.
  static constexpr TcpPrefix of(uint32_t shape, uint64_t label) {
    constexpr uint64_t kStir = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio
    return {shape, static_cast<uint32_t>((label * kStir + shape) * kStir >> 32)};
  }

  bool is_bulk() const { return (shape & kBulk) != 0; }
  bool is_in_burst() const { return (shape & kInBurst) != 0; }
  size_t length() const { return shape & (kChecked - 1); }
  size_t crc_length() const { return (shape & kChecked) != 0 ? sizeof(uint32_t) : 0; }
  bool is_intact(uint64_t label) const { return check == of(shape, label).check; }

  uint32_t shape;
  // After a damaged length or label, the reader could wait for ever for bytes that no CRC would see.
  uint32_t check;
};

inline constexpr size_t kBulkPrefixBytes = sizeof(TcpPrefix) + sizeof(uint64_t);
// Other frames wait behind a bulk frame, for about a millisecond at 10 Gbit/s.
inline constexpr size_t kLargestTcpBulk = 1 << 20;

}  // namespace tether
