// The hello: the first bytes in each direction of every connection.
#pragma once

#include <boost/container/static_vector.hpp>

#include "base/key.hpp"
#include "wire/address.hpp"

namespace tether {

enum class Verdict : uint8_t {
  // These name their sender.
  kRequest,    // the dialler's hello; every other verdict answers one
  kAccepted,   // this connection is now the link
  kDuplicate,  // another connection between the two endpoints is the link, or is about to be
  kRejected,   // the application that listens here says no
  kEnded,      // the session between the two is over for good
  // These go to callers that are not admitted, and say nothing of the endpoint.
  kStranger,      // this is not the endpoint that you want
  kLinkBarred,    // FI_TETHER_LINKS bars this link here
  kIncompatible,  // a different wire version, or a hello that is out of place
  kChallenge,     // send the request again, with a proof of the key for this nonce
  kWrongKey,
  kTryAgain,  // your hello has not been read, and others need the room
  kOutOfDescriptors,
  kOutOfMemory,
  kLinkDown,    // no RDMA port here can take the invitation just now
  kInvitation,  // it precedes a request, or answers another invitation; see invitation.hpp
  kNoRoom,      // peers that have gone have left too many unexpected messages here
  kCannotPass   // this user has too many descriptors in flight to pass those of shared memory
};

// What a call is for: a session, new or resumed, or the request for an FI_EP_MSG connection.
enum class Purpose : uint8_t { kSession, kConnection };

inline constexpr size_t kLargestPrivateData = 256;
using PrivateData = boost::container::static_vector<std::byte, kLargestPrivateData>;

// What the other side may send before it gets a credit frame.
struct OpeningCredit {
  uint32_t messages = 0;
  uint32_t bytes = 0;
};

// What one side brings to a link.
struct Terms {
  // A feature holds if either side names it. Unknown ones are ignored.
  static constexpr uint16_t kIntegrity = 1;
  static constexpr uint16_t kResumable = 2;  // every link but shared memory is, whatever this says
  static constexpr uint16_t kKeyed = 4;      // both must name this one, or neither
  static constexpr uint16_t kVerbs = 8;      // only says that the sender has that link
  // The request asks for no link: its sender is closing, and `accepted` counts the logged frames that it
  // sent.
  static constexpr uint16_t kGoodbye = 16;
  static constexpr uint16_t kUnchecked = 32;  // TCP has no integrity checks if both name it
  static constexpr uint16_t kHasRdma =
      64;  // the sender has an RDMA port that is up, whether it can use it or not

  // The request asks for a rail beside the link of that generation and epoch. Its data is the rail's number.
  static constexpr uint16_t kRail = 128;
  // The sender cannot call the other side back, so this link must not be closed for being idle.
  static constexpr uint16_t kPinned = 256;
  // The sender is a transmit context of a scalable endpoint, and its data is a ParentName.
  static constexpr uint16_t kHasParent = 512;

  uint16_t features = 0;
  // Numbers the sessions between two endpoints from 0. With kEnded: that of the next, if there can be one.
  uint16_t generation = 0;
  uint32_t epoch = 0;     // numbers a session's links from 1. With kDuplicate: that of the latest one.
  uint64_t accepted = 0;  // logged frames, over all earlier links
  OpeningCredit credit = {};

  bool has(uint16_t feature) const { return (features & feature) != 0; }
};

// A peer may name the last epoch, and 0 is none.
constexpr uint32_t epoch_after(uint32_t epoch) { return epoch == UINT32_MAX ? epoch : epoch + 1; }

// Generations wrap.
constexpr bool is_later(uint16_t generation, uint16_t other) {
  return static_cast<int16_t>(generation - other) > 0;
}

struct WireHello {
  static constexpr std::array<char, 4> kMagic{'T', 'E', 'T', 'H'};
  static constexpr uint16_t kVersion = 3;

  std::array<char, 4> magic;  // these two fields stay where they are in every version
  uint16_t version;
  Verdict verdict;
  Purpose purpose;
  Terms terms;
  EndpointId callee;  // whom the sender takes the other side to be, if it knows
  LongAddress sender;
  uint16_t resume_port;
  uint16_t data_length;
  uint32_t checksum;  // CRC32C of the hello, with this field as zero
  Nonce nonce;
  Proof proof;                                      // of the hello, with this field and `checksum` as zero
  std::array<std::byte, kLargestPrivateData> data;  // the application's

  uint32_t expected_checksum() const;
  bool is_proven(const Key& key, const Nonce& challenge) const;
};
static_assert(sizeof(WireHello) == 416 && FixedLayout<WireHello>);

struct Hello {
  Verdict verdict = Verdict::kRequest;
  Purpose purpose = Purpose::kSession;
  EndpointId callee = kUnknownId;
  Address sender = {};
  Terms terms = {};
  uint16_t resume_port = 0;  // where an accepted connection is dialled after a break
  Nonce nonce = {};          // the other side's challenge
  PrivateData data = {};
  uint16_t version = WireHello::kVersion;  // of a hello that was decoded

  static Hello for_exhaustion(Status cause) {
    return {.verdict = cause.is_out_of_descriptors() ? Verdict::kOutOfDescriptors : Verdict::kOutOfMemory};
  }

  // Another version's hello comes back as kIncompatible; one that is malformed or damaged, as nothing.
  static std::optional<Hello> decode(const WireHello& wire);
  // With a key, it carries the proof for `challenge`.
  WireHello encode(const Key& key = {}, const Nonce& challenge = {}) const;

  bool names_sender() const { return verdict <= Verdict::kEnded; }
};

}  // namespace tether
