// The first of the two contracts that links keep: a stream carries frames in order. The other is in lane.hpp.
//
//  1. The peer receives a prefix of the committed frames: whole, in order, once.
//  2. Nothing blocks. A refusal takes nothing, and on_writable() or on_closed() follows it.
//  3. Upcalls happen only inside EventLoop::poll().
//  4. Failure is final, and a stream never retries. A failing stream first delivers every frame that it
//  holds.
//  5. After on_closed(), nothing touches the program's memory. The same holds once a stream has been
//  destroyed
//     without that, from outside its own upcalls. Its reads then never come back.
#pragma once

#include "base/link_kind.hpp"
#include "link/lane.hpp"

namespace tether {

// Room for the largest eager message, or for an RTS with the longest heads and tails.
inline constexpr size_t kLargestFrame = (64 << 10) + 1024;
// The part of a frame that is written in place.
inline constexpr size_t kLargestHead = 256;
inline constexpr size_t kLargestLastFrame = 48;
// What a cache line holds of a frame.
inline constexpr size_t kReadyRoom = 56;

struct StreamLimits {
  LinkKind kind;
  size_t eager_max;  // up to here, copying through the stream beats a rendezvous
  // Of the pieces that a longer message is cut into. Short ones let the two sides' copies overlap.
  size_t shortest_piece;
  size_t largest_bulk;          // of a bulk frame's payload; 0 if it has no such frames
  bool commit_is_arrival;       // a committed frame already lies in the peer's memory
  size_t largest_streamed = 0;  // up to here, pieces that follow their header at once beat a rendezvous
  size_t longest_piece =
      SIZE_MAX;  // a frame with more payload is put together in a copy, so it had better be streamed
  size_t largest_unlent = SIZE_MAX;  // a longer payload of a lasting frame is worth lending
  bool is_checked = false;           // by a CRC, which fails if a payload changes while it is being sent
  uint32_t rank = 0;                 // of its port among those of this kind; 0 is the best
};

enum class FrameKind : uint8_t {
  kLasting,    // if this stream loses it, the session sends it again on the next
  kLeading,    // a lasting frame that another is to follow at once. It may wait for that one, up to the next
               // poll.
  kTransient,  // it means something on this stream alone
  kBulk,       // transient. Its head is a label of 8 bytes, and its payload lands where the receiver says.
  kLast        // it has no payload, and fits however full the stream is. See Stream::commit().
};

enum class Posted {
  kAccepted,
  kBorrowed,  // accepted, and the stream uses the payload until recall() or on_closed()
  kRefused,
  kFault  // the payload cannot be read, and no part of the frame will arrive; on_closed() follows
};

constexpr bool is_taken(Posted posted) { return posted == Posted::kAccepted || posted == Posted::kBorrowed; }

// Names the memory that a stream may borrow.
using Loan = uint64_t;
inline constexpr Loan kNoLoan = 0;

struct StreamEnd {
  // Ok only when the last frame and all before it are safe with the peer, and FI_ECANCELED when the stream
  // gave up on the last one alone. FI_ECRC: the bytes were damaged.
  Status status;
  // It ended because memory is inaccessible, and the next stream would do no better: the payload of that
  // loan, or the place of the bulk frame with that label.
  Loan unreadable = kNoLoan;
  std::optional<uint64_t> unwritable = {};
};

class FrameSink {
 public:
  // `frame` is valid until this returns, and the peer may still be able to change it.
  virtual void on_frame(Bytes frame) = 0;
  // Where the next `length` bytes of bulk with that label go; null drops them. A stream that writes them over
  // several polls asks again in each. At last it says how many it has placed, or that they are damaged.
  virtual std::byte* place(uint64_t label, size_t length) = 0;
  virtual void on_placed(uint64_t label, size_t length) = 0;
  virtual void on_damaged(uint64_t /*label*/) {}  // only after begin_checking() at the other end
  // The first two, for bytes that the stream has at hand.
  void land(uint64_t label, Bytes bytes) {
    std::byte* const target = place(label, bytes.size());
    if (target == nullptr) return;
    copy_bytes(target, bytes);
    on_placed(label, bytes.size());
  }
  virtual void on_writable() = 0;
  // Whether anything waits for the peer. A stream that must ask to learn of a death then asks more often.
  virtual bool is_awaited() = 0;

 protected:
  ~FrameSink() = default;
};

class StreamSink : public FrameSink {
 public:
  // The last upcall, after every read of the stream's lane has come back. The sink may destroy the stream in
  // it.
  virtual void on_closed(const StreamEnd& end) = 0;

 protected:
  ~StreamSink() = default;
};

// What becomes of the frames that have arrived when a stream is closed. The peer takes them for safe.
enum class Arrivals { kDrop, kDeliver };

class Stream : boost::noncopyable {
 public:
  virtual ~Stream() = default;

  const StreamLimits& limits() const { return limits_; }
  // The lane that lives and ends with this stream, if its link has one.
  Lane* lane() const { return lane_; }

  // Room for the first `head` bytes of a frame, which `payload` more follow. Null is a refusal. Otherwise the
  // caller writes the head, and its next call is commit().
  [[nodiscard]] virtual std::byte* reserve(FrameKind kind, size_t head, size_t payload) = 0;
  // With a `loan`, the payload is one buffer, which the stream may borrow; a bulk frame always has one. After
  // its last frame the stream closes, once the peer's ring or kernel has every frame. Until then it may
  // deliver.
  [[nodiscard]] virtual Posted commit(Iov payload, Loan loan) = 0;
  // A stream whose commit is an arrival may keep kReadyRoom bytes reserved for its next lasting frame, which
  // saves a short one a call. Null if it has not.
  std::byte* ready_room() const { return ready_room_; }
  virtual void commit_ready_room(size_t /*length*/) noexcept {}
  // Whether frames with this many bytes in all are likely to be taken without a refusal.
  virtual bool has_room_for(size_t /*length*/) { return true; }
  // Only before the first frame, on a link that can: it sends a CRC with each. A damaged frame ends the
  // peer's stream with FI_ECRC, unless it is bulk.
  virtual void begin_checking() {}
  // Stops using the memory of `loan` at once, by copying what is still needed. A stream that cannot read it
  // breaks.
  virtual void recall(Loan /*loan*/) {}
  // Within on_frame(): gives some of the frames that come next, if it has them at hand, and says how many.
  virtual size_t peek(std::span<Bytes> /*frames*/) const { return 0; }
  // Closes without waiting for the peer to take anything.
  virtual void close(Arrivals arrivals) = 0;

  [[nodiscard]] Posted send(FrameKind kind, Bytes head, Iov payload = {}, Loan loan = kNoLoan) {
    std::byte* const room = reserve(kind, head.size(), total_length(payload));
    if (room == nullptr) return Posted::kRefused;
    copy_bytes(room, head);
    return commit(payload, loan);
  }

 protected:
  explicit Stream(const StreamLimits& limits, Lane* lane = nullptr) : limits_(limits), lane_(lane) {}

  StreamLimits limits_;
  Lane* lane_;
  std::byte* ready_room_ = nullptr;
};

// The room that reserve() gives, for a stream that has none in the frame's final place.
class StagedHead {
 public:
  std::byte* reserve(FrameKind kind, size_t length) {
    kind_ = kind;
    length_ = length;
    return bytes_.data();
  }
  FrameKind kind() const { return kind_; }
  Bytes bytes() const { return Bytes(bytes_).first(length_); }

 private:
  FrameKind kind_{};
  size_t length_ = 0;
  std::array<std::byte, kLargestHead> bytes_;
};

}  // namespace tether
