// An application's buffer: scattered between guard bytes, and poisoned once the provider has given it back.
#include "test/sim/buffer.hpp"

#include <sanitizer/asan_interface.h>

#include "test/sim/chance.hpp"
#include "test/sim/plan.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {
namespace {

constexpr std::byte kBlank{0xb1};
constexpr std::byte kPoison{0xdd};
constexpr size_t kLongestGap = 72;

alignas(64) std::array<std::byte, 512 << 10> arena;
size_t arena_used = 0;

Bytes pattern_bytes(size_t pattern) {
  static const auto noise = [] {
    std::array<std::byte, 2 * kLongestTransfer> bytes;
    Dice source;
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(source.next());
    return bytes;
  }();
  return Bytes(noise).subspan(pattern * 7 % kLongestTransfer);
}

bool is_all(Bytes bytes, std::byte value) {
  return bytes.empty() ||
         (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace

void Buffer::start_run() {
  ASAN_UNPOISON_MEMORY_REGION(arena.data(), arena_used);
  arena_used = 0;
}

Buffer::Buffer(size_t length, size_t most_entries) {
  std::byte* const start = arena.data() + arena_used;
  size_t used = 0;
  for (size_t entries = dice.between(1, most_entries); entries > 0; --entries) {
    used += dice.between(1, kLongestGap);
    iov_.push_back({start + used, entries == 1 ? length : dice.below(length + 1)});
    used += iov_.back().iov_len;
    length -= iov_.back().iov_len;
  }
  extent_ = {start, align_up(used + kLongestGap, 8)};
  arena_used += extent_.size();
  REQUIRE(arena_used <= arena.size(), "the simulator is out of buffers");
  std::ranges::fill(extent_, kBlank);
}

void Buffer::fill(size_t pattern) { scatter(iov(), 0, pattern_bytes(pattern)); }

bool Buffer::starts_with(size_t pattern, size_t length) const {
  Bytes wanted = pattern_bytes(pattern).first(length);
  for (const iovec& entry : iov_) {
    const size_t part = std::min(entry.iov_len, wanted.size());
    if (std::memcmp(entry.iov_base, wanted.data(), part) != 0) return false;
    wanted = wanted.subspan(part);
  }
  return wanted.empty();
}

bool Buffer::holds_at(size_t offset, size_t pattern, size_t length) const {
  return std::memcmp(bytes_in(iov_.front()).data() + offset, pattern_bytes(pattern).data(), length) == 0;
}

bool Buffer::is_blank_from(size_t offset) const {
  for (Bytes rest; !(rest = contiguous_at(iov(), offset)).empty(); offset += rest.size()) {
    if (!is_all(rest, kBlank)) return false;
  }
  return true;
}

bool Buffer::poison() {
  if (std::exchange(is_poisoned_, true)) return true;
  for (const iovec& entry : iov_) std::ranges::fill(bytes_in(entry), kBlank);
  const bool is_guarded = is_all(extent_, kBlank);
  std::ranges::fill(extent_, kPoison);
  ASAN_POISON_MEMORY_REGION(extent_.data(), extent_.size());
  return is_guarded;
}

bool Buffer::is_still_poisoned() const {
  ASAN_UNPOISON_MEMORY_REGION(extent_.data(), extent_.size());
  return is_all(extent_, kPoison);
}

}  // namespace tether::sim
