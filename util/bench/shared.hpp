// Memory that the two processes of a run share, and a counter to pace them with.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "util/bench/team.hpp"

namespace tether::bench {

// CPUs fetch cache lines in pairs, so what different processes write is kept this far apart.
inline constexpr std::size_t kLinePair = 128;

// One process raises it, and the other then sees what the first wrote before.
class Counter {
 public:
  void raise_to(std::uint64_t value) { value_.store(value, std::memory_order_release); }

  // Returns the value that it saw. The load pairs with the store in `raise_to`.
  std::uint64_t await(std::uint64_t least) const {
    std::uint64_t value = 0;
    do {
      value = value_.load(std::memory_order_acquire);
    } while (value < least);
    return value;
  }

 private:
  std::atomic<std::uint64_t> value_;
};

// Starts as zeros.
class SharedMemory {
 public:
  // Both ranks call this, with the same size.
  SharedMemory(const Team& team, std::size_t size);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  [[nodiscard]] void* data() const { return data_; }

 private:
  void* data_;
  std::size_t size_;
};

// An array of `Item` for each direction.
template <typename Item>
class Lanes {
 public:
  explicit Lanes(const Team& team, std::size_t count = 1)
      : memory_(team, 2 * count * sizeof(Item)),
        out_(static_cast<Item*>(memory_.data()) + team.rank * count, count),
        in_(static_cast<Item*>(memory_.data()) + team.partner() * count, count) {}

  [[nodiscard]] std::span<Item> out() const { return out_; }
  [[nodiscard]] std::span<Item> in() const { return in_; }

 private:
  SharedMemory memory_;
  std::span<Item> out_;
  std::span<Item> in_;
};

}  // namespace tether::bench
