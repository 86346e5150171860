// Message buffers of any shape, with guard bytes around each segment and a pattern that shows misplaced data.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "check.hpp"

namespace tether::test {

// What guards and unwritten bytes hold. No pattern contains it.
constexpr unsigned char kBlank = 0xEE;

struct Segment {
  size_t size;
  size_t offset = 0;  // From a multiple of 64.
};

struct Layout {
  Layout(size_t size, size_t offset = 0) : segments{{size, offset}} {}

  std::vector<Segment> segments;
};

inline Layout scattered(std::vector<Segment> segments) {
  Layout layout(0);
  layout.segments = std::move(segments);
  return layout;
}

// Writes bytes [position, position + out.size()) of the pattern that `seed` selects.
void write_pattern(std::span<unsigned char> out, uint64_t seed, size_t position = 0);

// Checks that `bytes` hold what write_pattern() writes.
void check_pattern(std::span<const unsigned char> bytes, uint64_t seed, size_t position = 0,
                   Where where = Where::current());

class Buffer {
 public:
  explicit Buffer(const Layout& layout);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  [[nodiscard]] std::span<const iovec> iov() const { return iov_; }
  [[nodiscard]] void* data() const { return iov_.front().iov_base; }
  [[nodiscard]] size_t size() const { return size_; }

  void fill(uint64_t seed);
  void blank();

  // The first `length` bytes hold the pattern, and every other byte, guards included, is blank.
  void check_holds(uint64_t seed, size_t length, Where where = Where::current()) const;
  void check_blank(Where where = Where::current()) const { check_holds(0, 0, where); }

 private:
  std::unique_ptr<unsigned char[]> storage_;
  size_t storage_size_ = 0;
  std::vector<iovec> iov_;
  size_t size_ = 0;
};

}  // namespace tether::test
