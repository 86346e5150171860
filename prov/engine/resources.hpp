// What all of an endpoint's peers share.
#pragma once

#include "engine/faults.hpp"
#include "engine/flow.hpp"
#include "engine/peer_events.hpp"
#include "engine/region_table.hpp"
#include "engine/request.hpp"
#include "engine/statistics.hpp"

namespace tether {

class Outbox;
class Target;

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

  Send(Outbox& its_outbox, const SendArguments& arguments);
  // For when the payload is still needed after the call has returned.
  void copy_if_injected();
  void finish(Status status);

  Outbox* outbox;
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
  std::unique_ptr<std::byte[]> copy;
  Stage stage = kQueued;
  ListHook hook;          // in its outbox's list for that stage
  uint64_t sequence = 0;  // among the requests to its peer, once it is sent
};

// A peer's bulk read or write of our regions.
struct BulkAccess final : RegionUser {
  BulkAccess(Target& its_target, const MessageHeader& its_header, const RemoteRanges& its_ranges,
             const IovCopy& its_memory)
      : RegionUser(its_ranges), target(its_target), header(its_header), memory(its_memory) {}
  void evict() override;
  void finish(Status status);

  Target& target;
  MessageHeader header;
  IovCopy memory;
  Handle transfer = 0;  // the send that a write fetches, or the offer that a read is given
};

struct Resources {
  Resources(const Params& its_params, RegionTable& its_regions)
      : params(its_params), regions(its_regions), faults(its_params.faults), budget(its_params) {}

  const Params params;
  RegionTable& regions;
  Faults faults;
  Budget budget;
  bool has_warned_of_budget = false;
  bool has_warned_of_copies = false;
  Completers completers;
  PeerEvents events;
  PerLinkKind<Statistics> statistics;
  Pool<Send> sends;
  Pool<Offer> offers;
  Pool<BulkAccess> accesses;
  Pool<Fetch> fetches;
  Pool<Descriptor> descriptors;
  Pool<BounceBuffer> bounce_buffers;
};

}  // namespace tether
