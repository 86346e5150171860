// Allocates message buffers and defines the pattern in their bodies.
#include "util/bench/messages.hpp"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace tether::bench {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kBodyOffset = sizeof(std::uint64_t);

// Fibonacci hashing has no short period, so a piece that lands in the wrong place shows.
std::byte pattern(std::uint64_t batch, std::size_t offset) {
  return static_cast<std::byte>(((offset * 0x9e3779b97f4a7c15) >> 56) + batch);
}

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace

void Message::fill_body(std::uint64_t batch) const {
  const std::span<std::byte> all = bytes;
  for (std::size_t offset = kBodyOffset; offset < all.size(); ++offset) all[offset] = pattern(batch, offset);
}

void Message::check_body(std::uint64_t batch) const {
  for (std::size_t offset = kBodyOffset; offset < bytes.size(); ++offset) {
    if (bytes[offset] != pattern(batch, offset)) {
      throw std::runtime_error("wrong payload at byte " + std::to_string(offset));
    }
  }
}

void Message::throw_wrong_stamp(std::uint64_t serial) {
  throw std::runtime_error("wrong payload at the start of message " + std::to_string(serial));
}

MessagePool::MessagePool(std::size_t count, std::size_t size) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t stride = round_up(std::max(size, kCacheLine), kCacheLine);
  const std::size_t total = round_up(std::max(count * stride, page), page);
  // Up to four pools are in use at once. Refusing here is kinder than the out-of-memory killer.
  if (total / page <= static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) / 5) {
    memory_.reset(static_cast<std::byte*>(std::aligned_alloc(page, total)));
  }
  if (!memory_) {
    throw std::runtime_error("not enough memory for " + std::to_string(total >> 20) + " MiB of buffers");
  }
  std::memset(memory_.get(), 0, total);
  messages_.resize(count);
  for (std::size_t i = 0; i < count; ++i) messages_[i].bytes = {memory_.get() + i * stride, size};
}

}  // namespace tether::bench
