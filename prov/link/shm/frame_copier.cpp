// Copies long frames into the pool, through the cache or past it, whichever suits the reader's distance.
#include "link/shm/frame_copier.hpp"

#ifdef __x86_64__

#include <emmintrin.h>

#include "base/clock.hpp"

namespace tether {
namespace {

// Shorter copies take too little time to judge by, or to gain from.
constexpr size_t kShortestJudged = 2048;
constexpr uint32_t kCopiesPerProbe = 64;
// Writing a line to memory and reading it back takes about this long, with many lines in flight.
constexpr Duration kSlowLine{20};
// One slow probe may be a page fault or an interrupt.
constexpr uint32_t kSlowProbesWhenFar = 2;

void gather_past_cache(std::byte* target, Iov source) {
  for (const iovec& entry : source) {
    const Bytes bytes = bytes_in(entry);
    const SegmentParts parts = parts_of({address_of(target), bytes.size(), {}}, kLine);
    copy_bytes(target, bytes.first(parts.head));
    for (size_t at = parts.head; at < parts.head + parts.body; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(target + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(&bytes[at])));
    }
    copy_bytes(target + parts.head + parts.body, bytes.last(parts.tail));
    target += bytes.size();
  }
  _mm_sfence();  // such stores are not ordered by the release of the ring's stamp
}

}  // namespace

void FrameCopier::copy(std::byte* target, Iov source, size_t length) {
  if (length < kShortestJudged) return gather(target, source);
  if (++copies_ % kCopiesPerProbe != 0) {
    return slow_probes_ < kSlowProbesWhenFar ? gather(target, source) : gather_past_cache(target, source);
  }
  const Time start = now();
  gather(target, source);
  _mm_mfence();
  const bool slow = now() - start > kSlowLine * (length / kLine);
  slow_probes_ = slow ? std::min(slow_probes_ + 1, kSlowProbesWhenFar) : 0;
}

// By real stores: a prefetch for writing gained next to nothing on an EPYC, and these halved the latency.
void FrameCopier::claim(MutableBytes unused) const {
  const bool probe_is_next = (copies_ + 1) % kCopiesPerProbe == 0;
  if (probe_is_next || slow_probes_ == kSlowProbesWhenFar) return;
  for (size_t at = 0; at < unused.size(); at += kLine) *static_cast<volatile std::byte*>(&unused[at]) = {};
}

}  // namespace tether

#else

void tether::FrameCopier::copy(std::byte* target, Iov source, size_t /*length*/) { gather(target, source); }
void tether::FrameCopier::claim(MutableBytes /*unused*/) const {}

#endif
