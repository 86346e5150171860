// The frames that engines exchange. Each is one of these layouts, and the first byte says which.
#pragma once

#include <array>
#include <boost/container/static_vector.hpp>

#include "base/iov.hpp"

namespace tether {

enum class FrameType : uint8_t {
  // Requests: they open with a MessageHeader, and are numbered from 1 in the order of sending.
  kEager = 1,  // the message
  kRts,        // an RTS body
  kWrite,      // remote ranges, and the bytes
  kWriteRts,   // remote ranges, and an RTS body
  kRead,       // remote ranges
  kAtomic,     // remote ranges, the operands, and the values to compare with
  kStreamed,   // the message's length; its pieces follow

  kPiece = 15,
  kFin,
  kWithdrawal,
  kCredit,
  // Answers: an AnswerFrame, which also acknowledges every earlier request.
  kAck,
  kReply,     // the bytes that were read or fetched, unless the request is refused
  kReplyRts,  // an RTS body for them
  kClosing,   // no later request will be accepted; messages may still follow
  kGoodbye,   // the last frame of an endpoint that closes

  // These mean something only on the link that carries them, and are never replayed.
  kCts = 32,
  kCopiedPiece,
  kGrant,
  kKey,       // answers a CTS that asks for one
  kRecall,    // the striped CTS frames that came before it on this link need no answer
  kRecalled,  // answers that, behind whatever was sent for them
  kRest       // the last frame of a link that is closed for want of room, or to move to a faster path
};

constexpr bool is_request(FrameType type) {
  return type >= FrameType::kEager && type <= FrameType::kStreamed;
}

constexpr bool is_message(FrameType type) { return type == FrameType::kEager || type == FrameType::kRts; }
constexpr bool is_replayed(FrameType type) { return type < FrameType::kGoodbye; }

inline FrameType type_of(Bytes frame) {
  return frame.empty() ? FrameType{} : static_cast<FrameType>(frame[0]);
}

// Why a request failed at its target.
enum class Refusal : uint8_t { kNone, kReadsFailed, kNoSuchKey, kNoAccess, kClosing, kBadMemory };

struct MessageHeader {
  static constexpr uint8_t kTagged = 1;
  static constexpr uint8_t kHasData = 2;
  static constexpr uint8_t kWantsAck = 4;
  static constexpr uint8_t kFetches = 8;  // an atomic that wants the old values
  // Of an access that later ones must not pass. Such a read of up to kLargestAtomic is answered in one frame.
  static constexpr uint8_t kInOrder = 16;

  FrameType type;
  uint8_t flags = 0;
  uint8_t range_count = 0;
  uint8_t operation = 0;  // of an atomic, numbered as in libfabric
  uint8_t datatype = 0;
  std::array<uint8_t, 3> reserved{};
  uint64_t tag = 0;
  uint64_t data = 0;

  bool has(uint8_t flag) const { return (flags & flag) != 0; }
  bool expects_data() const { return type == FrameType::kRead || has(kFetches); }
};

inline constexpr uint64_t kLargestStreamed = 256 << 10;

struct StreamedFrame {
  MessageHeader header;
  uint64_t length;
};

// The next bytes of the streamed message follow it. With a refusal there are none, and the message has
// failed.
struct PieceFrame {
  FrameType type = FrameType::kPiece;
  Refusal refusal = Refusal::kNone;
  uint8_t flags = 0;  // kWantsAck of MessageHeader. That of the last piece counts.
  std::array<uint8_t, 5> reserved{};
};

// Part of a region that the target has registered.
struct RemoteRange {
  uint64_t address;  // or an offset, as the target's domain has it
  uint64_t length;
  uint64_t key;
};

using RemoteRanges = boost::container::static_vector<RemoteRange, kIovLimit>;

// Asks the sender of a rendezvous for a range of its message, which comes in pieces with that label.
struct CtsFrame {
  // The receiver reads the range if it does not come, so a sender whose program is away does not answer.
  static constexpr uint8_t kOptional = 1;
  // The pieces are to be frames, made from a copy, instead of bulk.
  static constexpr uint8_t kFromCopy = 2;
  // It is one of several that ask for the message on different links, and a recall may cancel it.
  static constexpr uint8_t kStriped = 4;
  // The receiver would rather read the range on this link. The answer is a key, or else the pieces.
  static constexpr uint8_t kWantsKey = 8;

  FrameType type = FrameType::kCts;
  uint8_t flags = 0;
  std::array<uint8_t, 6> reserved{};
  uint64_t transfer;
  uint64_t label;
  uint64_t offset;  // in the message
  uint64_t length;
};

struct RecallFrame {
  FrameType type;
  std::array<uint8_t, 7> reserved{};
};

struct RestFrame {
  FrameType type = FrameType::kRest;
  uint8_t rail = 0;  // unless 0, the next link is to take the path of the rail with this number
  std::array<uint8_t, 2> reserved{};
  uint32_t pause;  // in milliseconds, before a call that only asks whether the sender is still there
};

// The bytes that follow it count as those of a bulk frame.
struct CopiedPieceFrame {
  FrameType type = FrameType::kCopiedPiece;
  std::array<uint8_t, 7> reserved{};
  uint64_t label;
};

// Adds to what its receiver may send.
struct CreditFrame {
  FrameType type = FrameType::kCredit;
  uint8_t headers_only = 0;  // not 0: once the bytes are spent, do not wait for more
  std::array<uint8_t, 2> reserved{};
  uint32_t entries = 0;  // writes and atomics with remote CQ data
  uint64_t messages;
  uint64_t bytes;
};

// kFin: the receiver of a rendezvous has finished with the sender's buffer.
// kWithdrawal: the sender has taken the buffer back. A FIN still follows.
struct FinFrame {
  FrameType type = FrameType::kFin;
  Refusal refusal = Refusal::kNone;
  std::array<uint8_t, 6> reserved{};
  uint64_t transfer;
};

struct AnswerFrame {
  FrameType type;
  Refusal refusal = Refusal::kNone;
  std::array<uint8_t, 6> reserved{};
  uint64_t accepted;  // requests so far; a reply is to the last of them
};

static_assert(sizeof(MessageHeader) == 24 && sizeof(RemoteRange) == 24 && sizeof(CtsFrame) == 40 &&
              sizeof(StreamedFrame) == 32 && sizeof(PieceFrame) == 8 && sizeof(CopiedPieceFrame) == 16 &&
              sizeof(CreditFrame) == 24 && sizeof(FinFrame) == 16 && sizeof(AnswerFrame) == 16 &&
              sizeof(RecallFrame) == 8 && sizeof(RestFrame) == 8);

}  // namespace tether
