// Fills and checks buffers with memcpy and memcmp, which stay fast under the sanitizers.
#include "buffer.hpp"

#include <cstring>

namespace tether::test {
namespace {

constexpr size_t kLine = 64;
constexpr size_t kGuard = 2 * kLine;  // A read rounded out to a line cannot jump over it.

// A prime, so that data displaced by any number of chunks, pages or ring laps no longer matches.
constexpr size_t kPeriod = 65'521;

// Every pattern is this noise, repeated from a starting point of its own.
struct Noise {
  Noise() {
    uint64_t state = 1;
    for (unsigned char& byte : bytes) {
      state = state * 6364136223846793005 + 1442695040888963407;
      byte = static_cast<unsigned char>((state >> 33) % kBlank);
    }
  }

  // The longest run of the pattern that starts at `position`, up to `limit` bytes.
  [[nodiscard]] std::span<const unsigned char> run(uint64_t seed, size_t position, size_t limit) const {
    const size_t start = (seed * 7919 + position) % kPeriod;
    return {bytes + start, std::min(limit, kPeriod - start)};
  }

  unsigned char bytes[kPeriod];
};

const Noise noise;

void check_gap(const unsigned char* begin, const unsigned char* end, Where where) {
  const bool blank =
      *begin == kBlank && std::memcmp(begin, begin + 1, static_cast<size_t>(end - begin - 1)) == 0;
  check(blank, "a byte outside the message was written", where);
}

}  // namespace

void write_pattern(std::span<unsigned char> out, uint64_t seed, size_t position) {
  while (!out.empty()) {
    const auto run = noise.run(seed, position, out.size());
    std::memcpy(out.data(), run.data(), run.size());
    out = out.subspan(run.size());
    position += run.size();
  }
}

void check_pattern(std::span<const unsigned char> bytes, uint64_t seed, size_t position, Where where) {
  while (!bytes.empty()) {
    const auto expected = noise.run(seed, position, bytes.size());
    if (std::memcmp(bytes.data(), expected.data(), expected.size()) != 0) {
      size_t index = 0;
      while (bytes[index] == expected[index]) ++index;
      const char* defect = bytes[index] == kBlank ? " was not written" : " is wrong";
      fail("byte " + std::to_string(position + index) + " of the message" + defect, where);
    }
    bytes = bytes.subspan(expected.size());
    position += expected.size();
  }
}

Buffer::Buffer(const Layout& layout) : storage_size_(kGuard) {
  for (const Segment& segment : layout.segments)
    storage_size_ += kGuard + kLine + segment.offset + segment.size;
  storage_ = std::make_unique_for_overwrite<unsigned char[]>(storage_size_);
  blank();
  unsigned char* next = storage_.get();
  for (const Segment& segment : layout.segments) {
    next += kGuard;
    next += -reinterpret_cast<uintptr_t>(next) % kLine + segment.offset;
    iov_.push_back({next, segment.size});
    next += segment.size;
    size_ += segment.size;
  }
}

void Buffer::fill(uint64_t seed) {
  size_t position = 0;
  for (const iovec& segment : iov_) {
    write_pattern({static_cast<unsigned char*>(segment.iov_base), segment.iov_len}, seed, position);
    position += segment.iov_len;
  }
}

void Buffer::blank() { std::memset(storage_.get(), kBlank, storage_size_); }

void Buffer::check_holds(uint64_t seed, size_t length, Where where) const {
  const unsigned char* checked = storage_.get();
  size_t position = 0;
  for (const iovec& segment : iov_) {
    const auto* begin = static_cast<const unsigned char*>(segment.iov_base);
    const size_t filled = std::min(segment.iov_len, length - position);
    check_gap(checked, begin, where);
    check_pattern({begin, filled}, seed, position, where);
    position += filled;
    checked = begin + filled;
  }
  check_gap(checked, storage_.get() + storage_size_, where);
}

}  // namespace tether::test
