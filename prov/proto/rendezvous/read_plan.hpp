// Plans a rendezvous: which bytes come from the RTS, which are read in place, and which by bounce.
#pragma once

#include "wire/rts.hpp"

namespace tether {

// Bytes of the RTS's edges that go into the message.
struct Patch {
  uint64_t offset;  // in the message
  size_t edge_offset;
  size_t length;
};

// An aligned range inside the body of one source segment.
struct Read {
  uint64_t offset;   // in the message
  uint64_t address;  // at the source
  uint64_t length;
  uint32_t segment;
  // One aligned word that the end of the receive, or of one of its entries, cuts through. It is read into
  // a bounce buffer, and the bytes that are wanted are copied from there.
  bool bounce;

  // Takes the first `most` bytes, a multiple of the alignment, or all that there are.
  Read take_front(uint64_t most) {
    Read front = *this;
    front.length = std::min(length, most);
    offset += front.length;
    address += front.length;
    length -= front.length;
    return front;
  }
};

struct ReadPlan {
  boost::container::static_vector<Patch, 2 * kIovLimit> patches;
  // Each source segment starts a read, and each cut adds a bounce and the read after it.
  boost::container::static_vector<Read, 3 * kIovLimit> reads;
};

// Covers the bytes that both `source` and `target` have, each exactly once and in order. A read that is
// not a bounce lies inside one entry of `target`.
ReadPlan plan_reads(std::span<const Segment> source, Iov target, uint64_t alignment);

}  // namespace tether
