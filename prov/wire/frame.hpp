// The frames that engines exchange. Each is one of these layouts, and the first byte says which.
#pragma once

#include <array>

#include "base/bytes.hpp"
#include "base/pool.hpp"

namespace tether {

enum class FrameType : uint8_t { kEager = 1, kStart, kPull, kFin, kAck, kGoodbye };

// Opens both frames that carry a message. In an eager frame the message's bytes follow.
struct MessageHeader {
  static constexpr uint8_t kTagged = 1;
  static constexpr uint8_t kHasData = 2;
  static constexpr uint8_t kWantsAck = 4;

  FrameType type;
  uint8_t flags;
  std::array<uint8_t, 6> reserved;
  uint64_t tag;
  uint64_t data;

  bool has(uint8_t flag) const { return (flags & flag) != 0; }
};

// Asks the sender of a rendezvous for a range of its message. It comes in DATA frames, which are a
// link's bulk frames with `descriptor` as their label.
struct PullFrame {
  FrameType type = FrameType::kPull;
  std::array<uint8_t, 7> reserved{};
  Handle send;
  Handle descriptor;
  uint64_t offset;  // in the message
  uint64_t length;
};

// The receiver of a rendezvous has finished with the sender's buffer.
struct FinFrame {
  FrameType type = FrameType::kFin;
  uint8_t failed;
  std::array<uint8_t, 6> reserved{};
  Handle send;
};

// kAck, or kGoodbye as the last frame of an endpoint that closes.
struct AckFrame {
  FrameType type;
  std::array<uint8_t, 7> reserved{};
  uint64_t accepted;  // eager and start frames so far
};

static_assert(sizeof(MessageHeader) == 24 && sizeof(PullFrame) == 40 && sizeof(FinFrame) == 16 &&
              sizeof(AckFrame) == 16);

}  // namespace tether
