// The operations in progress.
#pragma once

#include <boost/container/small_vector.hpp>

#include "base/list.hpp"
#include "base/params.hpp"
#include "base/tree.hpp"
#include "engine/bulk_choice.hpp"
#include "engine/completion.hpp"
#include "engine/read_plan.hpp"
#include "memory/region_table.hpp"

namespace tether {

class Fetcher;
class Offers;
class SendQueue;
class Target;

constexpr Status status_of(Refusal refusal) {
  switch (refusal) {
    case Refusal::kNone:
      return {};
    case Refusal::kNoSuchKey:
      return Status(FI_EKEYREJECTED);
    case Refusal::kNoAccess:
      return Status(FI_EACCES);
    case Refusal::kClosing:
      return Status(FI_ESHUTDOWN);
    case Refusal::kBadMemory:
      return Status(EFAULT);
    default:
      return Status(FI_EIO);
  }
}

// When a send may be reported. A rendezvous is reported at its FIN, which meets every level.
enum class CompletionLevel { kInject, kTransmit, kDelivery, kMatch };

// The memory of a rendezvous, at either end. The descriptor is of its first entry.
struct Buffers {
  Iov iov;
  const void* descriptor;
};

// A request as the application describes it. Nothing in it outlives the call.
struct SendArguments {
  MessageHeader header;  // of the kind that carries its bytes; it may become a start frame
  Iov iov;
  size_t length;
  Report report;
  CompletionLevel level = CompletionLevel::kDelivery;
  bool inject = false;  // the buffer is the caller's again on return
  bool fence = false;   // it waits until every earlier request to its peer is complete
  std::span<const RemoteRange> ranges = {};
  Iov results = {};
  const void* descriptor = nullptr;  // of `iov`, or of a read's `results`
};

// A request that could not end within its call.
struct Send {
  enum Stage {
    kQueued,
    kHeld,       // a message without credit, which other requests may pass
    kAwaiting,   // an answer
    kAccessing,  // a bulk read or write
    kOffered,    // a rendezvous
    kParked,     // a message that the application takes for sent, and of which the peer has only the header
    kStages
  };

  struct Context {
    using type = const void*;
    const void* operator()(const Send& send) const { return send.report.context; }
  };

  Send(SendQueue& its_queue, const SendArguments& arguments, Reservation its_room);
  // For when the payload is still needed after the call has returned.
  void copy_if_injected();
  void finish(Status status);

  SendQueue* send_queue;
  MessageHeader header;
  RemoteRanges ranges;
  IovCopy iov;
  size_t length;
  IovCopy results;
  const void* descriptor;
  Report report;
  CompletionLevel level;
  bool inject;
  bool fence;
  Reservation room;
  std::unique_ptr<std::byte[]> copy;
  TreeHook cancel_hook;  // while it can be cancelled
  Stage stage = kQueued;
  ListHook hook;          // in its send queue's list for that stage
  uint64_t sequence = 0;  // among the requests to its peer, once it is sent
};

// A peer's bulk read or write of our regions.
struct BulkAccess final : RegionUser {
  BulkAccess(Target& its_target, const MessageHeader& its_header, const RemoteRanges& its_ranges,
             const IovCopy& its_memory, Reservation its_room)
      : RegionUser(its_ranges),
        target(its_target),
        header(its_header),
        memory(its_memory),
        room(std::move(its_room)) {}
  void evict() override;
  void finish(Status status);

  Target& target;
  MessageHeader header;
  IovCopy memory;
  Reservation room;
  Handle transfer = 0;  // the send that a write fetches, or the offer that a read is given
};

// What one failed pull wastes at most.
inline constexpr uint64_t kLargestPull = 4 << 20;

// The bytes of a rendezvous, from its start frame to its FIN.
struct Offer {
  IovCopy iov;
  size_t length = 0;
  Callback<Status> on_finished;  // empty once closing has ended its operation
  ListHook hook;

  const Offers* offered_by = nullptr;
  Segments segments;
  uint32_t epoch = 0;     // of the link that gave their keys
  uint32_t borrowed = 0;  // bulk frames that the link still holds
  bool outlasts_close = false;
  bool is_pushed = false;
  Refusal withdrawn = Refusal::kNone;
  bool has_refused_a_pull = false;
  // Where the peer began to pull on the latest link on which it pulled. A change shows that bytes got
  // through.
  uint32_t pull_epoch = 0;
  uint64_t first_pulled = 0;
};

// Why a control frame is sent.
enum class Control : uint8_t {
  kAnswer,    // the peer has asked for it, so the peer must not be able to make us keep too many
  kOwn,       // for an operation of our program
  kEndOfRead  // likewise, and until the peer has it the read counts as open there
};

// The receiver's side of one rendezvous.
struct Fetch {
  struct Name {
    using type = Handle;
    Handle operator()(const Fetch& fetch) const { return fetch.send; }
  };

  Fetch(const Start& start, const Buffers& buffers, Control its_fin, Callback<Status> its_on_finished)
      : on_finished(its_on_finished),
        fin(its_fin),
        send(start.send),
        source(start.segments),
        epoch(start.epoch),
        target(buffers.iov),
        descriptor(buffers.descriptor) {}

  Callback<Status> on_finished;
  Control fin;
  Handle send;
  Segments source;
  uint32_t epoch;  // of the link that it can be read on; 0 if there is none
  Iov target;      // the client's
  const void* descriptor;
  ListHook hook;
  ListHook waiting_hook;
  TreeHook name_hook;  // until it is aborted

  boost::container::small_vector<Read, 4> unposted;  // the next one is at the back
  uint32_t outstanding = 0;                          // descriptors, plus one while it is posting
  bool is_pushed = false;                            // its first pull need not be asked for
  bool has_posted = false;
  bool round_failed = false;
  bool round_progressed = false;
  uint64_t barren_retransmits = 0;
  Refusal aborted = Refusal::kNone;

  struct Trial {
    BulkWay way;
    Time start;
  };
  uint64_t length = 0;  // of all its reads
  BulkWay way = BulkWay::kRead;
  std::optional<Trial> trial;
};

struct BounceBuffer {
  alignas(64) std::array<std::byte, kLargestReadAlign> bytes;
};

// A TX descriptor: one read or pull in flight.
struct TxDescriptor {
  explicit TxDescriptor(Fetch& its_fetch) : fetch(its_fetch) {}

  Fetch& fetch;
  Read read{};
  BounceBuffer* bounce = nullptr;
  std::byte* landing = nullptr;
  // What it awaits from the peer, if anything. No other peer can answer it.
  const Fetcher* pulled_by = nullptr;
  const Fetcher* checked_by = nullptr;
  uint64_t landed = 0;
  ListHook hook;
};

}  // namespace tether
