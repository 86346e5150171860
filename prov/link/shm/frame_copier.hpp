// Copies long frames into the pool, through the cache or past it, whichever suits the reader's distance.
#pragma once

#include "link/shm/layout.hpp"

namespace tether {

// A store must first take its line from the reader's cache. Between some cores, such as those of two dies,
// that is three times slower than writing to memory. A few copies are timed, again and again, since
// processes move.
class FrameCopier {
 public:
  void copy(std::byte* target, Iov source, size_t length);
  // Takes the lines of `unused` from the reader ahead of the next copy, while the reader is busy anyway.
  void claim(MutableBytes unused) const;

 private:
  uint32_t copies_ = 0;
  uint32_t slow_probes_ = 0;  // in a row
};

}  // namespace tether
