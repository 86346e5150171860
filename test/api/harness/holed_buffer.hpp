// A buffer with a page that the kernel cannot touch.
#pragma once

#include <sys/mman.h>
#include <sys/uio.h>

#include <span>

#include "configuration.hpp"

namespace tether::test {

class HoledBuffer {
 public:
  static constexpr size_t kHoleSize = 4 * kKiB;

  HoledBuffer(size_t size, size_t hole)
      : iov_{mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size} {
    check(iov_.iov_base != MAP_FAILED, "mmap failed");
    check_ok(mprotect(static_cast<char*>(iov_.iov_base) + hole, kHoleSize, PROT_NONE), "mprotect");
  }
  ~HoledBuffer() { munmap(iov_.iov_base, iov_.iov_len); }
  HoledBuffer(const HoledBuffer&) = delete;
  HoledBuffer& operator=(const HoledBuffer&) = delete;

  [[nodiscard]] std::span<const iovec> iov() const { return {&iov_, 1}; }

 private:
  iovec iov_;
};

}  // namespace tether::test
