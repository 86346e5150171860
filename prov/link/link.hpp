// The contract between the protocol and every kind of link.
//
//  1. The peer receives a prefix of the accepted frames: whole, in order, once.
//  2. Nothing blocks. A refusal takes nothing.
//  3. Each token comes back exactly once. A failed read may have written any part of its range.
//  4. Upcalls happen only inside EventLoop::poll().
//  5. Failure is final, and links never retry. A failing link first delivers every frame that it holds.
//  6. After on_closed(), nothing touches user memory.
#pragma once

#include "base/iov.hpp"
#include "base/link_kind.hpp"
#include "base/status.hpp"
#include "memory/memory_region.hpp"
#include "wire/start.hpp"

namespace tether {

// Room for the largest eager message, or for a start frame with the longest heads and tails.
inline constexpr size_t kLargestFrame = (64 << 10) + 1024;
// The frame that close() takes.
inline constexpr size_t kLargestLastFrame = 48;

inline constexpr size_t kMostForeseen = 16;

struct LinkLimits {
  LinkKind kind;
  size_t eager_max;           // up to here, copying through the link beats a rendezvous
  size_t largest_bulk;        // of one send_ref()
  size_t read_align;          // 0: cannot read. A link may lose the ability at any time.
  size_t largest_read;        // of one read()
  bool accepted_is_received;  // an accepted frame already lies in the peer's memory
  uint32_t rank = 0;          // of its port among those of this kind; 0 is the best
  size_t largest_push = 0;    // up to here, waiting for a pull costs more than a body that may be wasted
};

enum class Posted {
  kAccepted,
  kBorrowed,  // accepted, and the link still uses the caller's memory
  kBusy,      // for a frame, on_writable() follows
  kDown,      // on_closed() follows
  kFault      // the payload cannot be read, and no part of the frame will arrive; on_closed() follows
};

constexpr bool is_taken(Posted posted) { return posted == Posted::kAccepted || posted == Posted::kBorrowed; }

using Token = uint64_t;

struct RemoteRead {
  MutableBytes target;
  uint64_t address;
  RemoteKey key;
  MemoryRegion* known = nullptr;  // may hold `target`; valid only during the call
};

class RingWriter;

class LinkSink {
 public:
  // `frame` is valid until this returns, and the peer may still be able to change it.
  virtual void on_frame(Bytes frame) = 0;
  // Optional, and only a hint: these frames are next. It lets the sink overlap their cache misses.
  virtual void foresee(std::span<const Bytes> /*frames*/) {}
  // Whether that is worth its cost just now.
  virtual bool wants_foresight() const { return false; }
  // Where the next `length` bytes of a bulk frame go; null drops them. Some or all of them are written
  // at once, and on_placed() says how many.
  virtual std::byte* place(uint64_t label, size_t length) = 0;
  virtual void on_placed(uint64_t label, size_t length) = 0;
  // Both, for bytes that the link has at hand.
  void land(uint64_t label, Bytes bytes) {
    std::byte* const target = place(label, bytes.size());
    if (target == nullptr) return;
    copy_bytes(target, bytes);
    on_placed(label, bytes.size());
  }
  virtual void on_returned(Token borrowed) = 0;
  // The link is ending because memory is inaccessible: that of a bulk frame that it borrowed, or where
  // place() said that one goes. The next link would do no better.
  virtual void on_unreadable(Token /*borrowed*/) {}
  virtual void on_unwritable(uint64_t /*label*/) {}
  // FI_ECONNABORTED: the link is ending. FI_EOPNOTSUPP: this range cannot be read, though others may.
  virtual void on_read(Token token, Status status) = 0;
  virtual void on_writable() = 0;
  // Whether anything waits for the peer. A link that must ask to learn of a death then asks more often.
  virtual bool is_awaited() { return false; }
  // The last upcall, after every token. The sink may destroy the link in it.
  // `status` is ok only when close() got every frame safely to the peer, and FI_ECANCELED when it gave up
  // on the last one alone. FI_ECRC: the bytes were damaged.
  virtual void on_closed(Status status) = 0;

 protected:
  ~LinkSink() = default;
};

class Link {
 public:
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  const LinkLimits& limits() const { return limits_; }

  // One frame of 1 to kLargestFrame bytes. Never kBorrowed.
  [[nodiscard]] virtual Posted send(Bytes header, Iov payload) = 0;
  // The same, but a link that keeps a copy may put that off, since an acknowledgement can make it needless.
  // Then it says kBorrowed, and uses `payload` until end_loans() or on_closed(). There is no token.
  [[nodiscard]] virtual Posted lend(Bytes header, Bytes payload) {
    return send(header, std::array{iovec_of(payload)});
  }
  virtual void end_loans() {}
  // A bulk frame, which is not empty. It keeps its place among the other frames, and lands by place().
  [[nodiscard]] virtual Posted send_ref(uint64_t label, Bytes payload, Token token) = 0;
  // A hint. While it is on, each frame that is accepted is followed at once by a bulk frame, and may wait for
  // it.
  virtual void expect_bulk(bool /*is_expected*/) {}
  // If it has one, writing a frame there does what send() does, without a call.
  virtual RingWriter* ring() { return nullptr; }

  // Stops using borrowed memory at once, by copying what is left. The tokens still come back in a poll.
  virtual void recall() {}

  // Lets the peer read `memory`, which may lie in `known`. An empty key means that it cannot. A read that
  // revoke() overtakes fails, and may end the link.
  virtual RemoteKey expose(Bytes /*memory*/, MemoryRegion* /*known*/) { return {}; }
  virtual void revoke(const RemoteKey& /*key*/) {}
  // A one-sided GET. kBorrowed when it is taken.
  [[nodiscard]] virtual Posted read(const RemoteRead& /*read*/, Token /*token*/) { return Posted::kBusy; }
  // For good. Each read that is left fails in a poll, and only one that a device has begun can still land.
  virtual void stop_reading() {}

  // Sends `last_frame`, however full the link is, and closes once the peer's ring or kernel has every
  // frame. Until then it may go on delivering.
  virtual void close(Bytes last_frame) = 0;
  // Closes without waiting for the peer to take anything.
  virtual void abort() = 0;
  // The same, but it first delivers what has arrived, as after a fault: the peer takes that for safe.
  virtual void sever() { abort(); }

 protected:
  explicit Link(const LinkLimits& limits) : limits_(limits) {}
  void set_limits(const LinkLimits& limits) { limits_ = limits; }
  void lose_reads() { limits_.read_align = 0; }

 private:
  LinkLimits limits_;
};

}  // namespace tether
