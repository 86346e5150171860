// How frames lie in a TCP stream: a 32-bit length, a label if it is a bulk frame, then the bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tether {

using StreamPrefix = uint32_t;

inline constexpr StreamPrefix kBulkBit = 1U << 31;
inline constexpr size_t kBulkPrefixBytes = sizeof(StreamPrefix) + sizeof(uint64_t);
// Other frames wait behind a bulk frame, for about a millisecond at 10 Gbit/s.
inline constexpr size_t kLargestTcpBulk = 1 << 20;

}  // namespace tether
