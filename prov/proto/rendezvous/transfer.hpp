// The two ends of a rendezvous. Each is a part of its operation's request record, which keeps the vector of
// its `memory` and its `descs`. `on_finished` may destroy the transfer.
#pragma once

#include "base/pool.hpp"
#include "base/tree.hpp"
#include "memory/region_table.hpp"
#include "proto/control_queue.hpp"
#include "proto/rendezvous/faults.hpp"
#include "proto/rendezvous/read_plan.hpp"
#include "proto/select.hpp"

namespace tether {

class RendezvousReceiver;
struct Stripe;

constexpr Status status_of(Refusal refusal) {
  constexpr std::array kErrors{0, FI_EIO, FI_EKEYREJECTED, FI_EACCES, FI_ESHUTDOWN, EFAULT};  // in its order
  const auto index = static_cast<size_t>(refusal);
  return Status(index < kErrors.size() ? kErrors[index] : FI_EIO);
}

// The key of a Tree of transfers. A sender numbers its transfers to a peer from 1.
struct TransferId {
  using type = uint64_t;
  uint64_t operator()(const auto& transfer) const { return transfer.id; }
};

// The sender's end, from its RTS to the FIN.
struct OutgoingTransfer {
  enum class OnClose { kCancel, kGoOn, kCancelled };

  // A segment that is open to the lane of a rail.
  struct RailKey {
    uint64_t stripe;  // its serial number
    const void* segment;
    RemoteKey key;
  };

  OutgoingTransfer(Iov its_memory, Descs its_descs, Callback<Status> its_on_finished)
      : memory(its_memory), descs(its_descs), on_finished(its_on_finished) {}

  Iov memory;
  Descs descs;
  Callback<Status> on_finished;
  OnClose on_close = OnClose::kCancel;
  Protocol protocol = Protocol::kCopy;  // or kPushed, until a CTS comes

  uint64_t id = 0;
  TreeHook hook;
  Segments segments;
  uint32_t epoch = 0;  // of the link that gave their keys
  std::vector<RailKey> rail_keys;
  Refusal withdrawn = Refusal::kNone;
  bool has_refused_a_cts = false;
  // Where the copy began on the latest link that had one. A change shows that bytes got through.
  uint32_t copy_epoch = 0;
  uint64_t first_copied = 0;
};

struct IncomingTransfer;

struct BounceBuffer {
  alignas(64) std::array<std::byte, kLargestReadAlign> bytes;
};

// One piece of a transfer in flight: a read, or the range of a CTS.
struct TxDescriptor {
  // How it comes back.
  enum class Outcome {
    kLanded,
    kFailed,   // it is retransmitted, within a limit
    kReturned  // its link is ending or cannot move it, which is no fault of the piece
  };

  TxDescriptor(IncomingTransfer& its_transfer, const Read& its_read)
      : transfer(its_transfer), read(its_read) {}
  void on_read(Status status);

  IncomingTransfer& transfer;
  Read read;
  BounceBuffer* bounce = nullptr;
  std::byte* landing = nullptr;
  // If it is striped: the stream that is to bring it, and the bytes that its gauge counts.
  Stripe* stripe = nullptr;
  uint64_t share = 0;
  // While it awaits pieces from the peer.
  bool is_optional = false;  // as its CTS says
  uint64_t label = 0;
  uint64_t landed = 0;
  ListHook hook;
};

struct TxDescriptors : List<TxDescriptor, &TxDescriptor::hook> {
  // The peer answers in order, so this is the first as a rule.
  TxDescriptor* find(uint64_t label) {
    const auto found = std::ranges::find(*this, label, &TxDescriptor::label);
    return found != end() ? &*found : nullptr;
  }
};

// The receiver's end, from the match to its FIN.
struct IncomingTransfer {
  enum class Stage : uint8_t {
    kPosting,
    kRoundFailed,  // it posts no more until all of its descriptors are back
    kAborted       // it ends when they are
  };

  IncomingTransfer(Iov its_memory, Descs its_descs, Callback<Status> its_on_finished, Control its_fin)
      : memory(its_memory), descs(its_descs), on_finished(its_on_finished), fin(its_fin) {}

  Iov memory;
  Descs descs;
  Callback<Status> on_finished;
  Control fin;
  Stage stage = Stage::kPosting;
  Protocol protocol = Protocol::kCopy;
  Refusal refusal = Refusal::kNone;
  bool has_met_damage = false;
  bool was_interrupted = false;
  bool is_long = false;  // enough to be striped, and on a link that can have rails
  uint32_t alignment = 1;

  uint32_t epoch = 0;  // of the link that it can be read on; 0 if there is none
  RendezvousReceiver* receiver = nullptr;
  uint64_t id = 0;
  TreeHook hook;
  ListHook waiting_hook;
  Segments source;
  boost::container::small_vector<Read, 2> unposted;  // the next one is at the back
  uint32_t posts = 0;
  uint32_t outstanding = 0;  // descriptors, plus one while it is posting
  uint64_t barren_retransmits = 0;
  std::optional<TxDescriptor> own_descriptor;  // most transfers need no other
};

// What the rendezvous of an endpoint's peers have in common. The first three are its worker's.
struct RendezvousContext {
  RegionTable& regions;
  Pool<TxDescriptor>& descriptors;
  Pool<BounceBuffer>& bounce_buffers;
  Faults faults;
};

}  // namespace tether
