// Views of raw memory, and moving fixed layouts in and out of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <type_traits>

namespace tether {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

// A type with no padding, so that sending it leaks nothing.
template <class T>
concept FixedLayout = std::has_unique_object_representations_v<T>;

template <FixedLayout T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// Copies a T off the front of `bytes`. Checks then run on the copy, which no peer can change.
template <FixedLayout T>
std::optional<T> take(Bytes& bytes) {
  if (bytes.size() < sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return value;
}

// For a T that is known to lie within `bytes`.
template <FixedLayout T>
T load_at(Bytes bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

// Unlike memcpy, this allows a null pointer with no bytes.
inline void copy_bytes(std::byte* target, Bytes source) {
  if (!source.empty()) std::memcpy(target, source.data(), source.size());
}

// The same, for sizes at which a call would cost more than the copy. Its moves are no wider than a word,
// since a load that spans two recent stores waits until all earlier stores have reached the cache.
[[gnu::always_inline]] inline void copy_few_bytes(std::byte* target, Bytes source) {
  const size_t size = source.size();
  const auto move_ends = [&](size_t width, size_t inset) {
    std::memcpy(target + inset, source.data() + inset, width);
    std::memcpy(target + size - width - inset, source.data() + size - width - inset, width);
  };
  if (size > 32) {
    std::memcpy(target, source.data(), size);
  } else if (size >= 8) [[likely]] {
    move_ends(8, 0);
    if (size > 16) move_ends(8, 8);
  } else if (size >= 4) {
    move_ends(4, 0);
  } else if (size > 0) {
    move_ends(1, 0);
    target[size / 2] = source[size / 2];
  }
}

// Whether a range lies within `size` bytes, whatever a peer has made of the numbers.
constexpr bool fits(uint64_t offset, uint64_t length, uint64_t size) {
  return offset <= size && length <= size - offset;
}

// `alignment` is a power of two.
constexpr uint64_t align_down(uint64_t value, uint64_t alignment) { return value & ~(alignment - 1); }
constexpr uint64_t align_up(uint64_t value, uint64_t alignment) {
  return align_down(value + alignment - 1, alignment);
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace tether
