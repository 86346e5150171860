// The RTS of a rendezvous: where the message lies, and the bytes that aligned reads cannot reach.
//
// After the MessageHeader come a RtsHeader, its segments, and then each segment's head and tail in turn.
#pragma once

#include <boost/container/small_vector.hpp>
#include <boost/core/noncopyable.hpp>

#include "base/iov.hpp"
#include "wire/frame.hpp"

namespace tether {

inline constexpr uint64_t kLargestMessage = uint64_t{1} << 62;

// The most entries in the payload of a frame: remote ranges, and a RtsBody.
inline constexpr size_t kFrameIovLimit = 3 + 2 * kIovLimit;

// What a link needs, beside an address, to read a peer's memory. Only that link looks inside.
struct RemoteKey {
  std::array<uint64_t, 2> words{};

  friend bool operator==(const RemoteKey&, const RemoteKey&) = default;
};

// One contiguous part of the message, in the sender's memory.
struct Segment {
  uint64_t address;
  uint64_t length;
  RemoteKey key;
};

// A segment is an aligned body between an unaligned head and tail. Any of the three may be empty.
struct SegmentParts {
  uint64_t head;
  uint64_t body;
  uint64_t tail;
};

constexpr SegmentParts parts_of(const Segment& segment, uint64_t alignment) {
  const uint64_t head = std::min(segment.length, (0 - segment.address) & (alignment - 1));
  const uint64_t body = align_down(segment.length - head, alignment);
  return {head, body, segment.length - head - body};
}

// The range of the CTS with that label can be read, on the link that carries this.
struct KeyFrame {
  FrameType type = FrameType::kKey;
  std::array<uint8_t, 7> reserved{};
  uint64_t label;
  uint64_t address;
  RemoteKey key;
};
static_assert(sizeof(KeyFrame) == 40);

// No CTS has it.
inline constexpr uint64_t kPushedLabel = 0;

struct RtsHeader {
  uint64_t transfer;  // the sender's name for it
  uint16_t alignment;
  uint8_t segment_count;
  uint8_t is_pushed;  // the body follows unasked, as bulk with kPushedLabel
  uint32_t epoch;     // of the link that the keys are good on
};
static_assert(sizeof(RtsHeader) == 16 && sizeof(Segment) == 32);

using Segments = boost::container::small_vector<Segment, 1>;

struct Rts {
  uint64_t transfer = 0;
  uint32_t alignment = 1;
  uint32_t epoch = 0;
  bool is_pushed = false;
  Segments segments;
  uint64_t length = 0;  // of all the segments
  Bytes edges;          // the heads and tails, inside the frame that was decoded

  // The body is what follows the MessageHeader.
  static std::optional<Rts> decode(Bytes body);
  size_t body_length() const { return sizeof(RtsHeader) + segments.size() * sizeof(Segment) + edges.size(); }
};

// The parts of an RTS that follow its MessageHeader, ready to gather.
class RtsBody : boost::noncopyable {
 public:
  // `segments` describes `source`, entry for entry. Both must outlive this object.
  RtsBody(uint64_t transfer, uint32_t alignment, uint32_t epoch, const Segments& segments, Iov source,
          bool is_pushed = false);

  Iov iov() const { return {iov_.data(), iov_.size()}; }

 private:
  RtsHeader header_;
  boost::container::static_vector<iovec, kFrameIovLimit> iov_;
};

}  // namespace tether
