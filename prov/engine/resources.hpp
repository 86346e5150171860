// What all of an endpoint's peers share.
#pragma once

#include "engine/faults.hpp"
#include "engine/region_table.hpp"
#include "engine/request.hpp"
#include "engine/statistics.hpp"

namespace tether {

class Outbox;
class Target;

// A request that could not end within its call.
struct Send {
  Send(Outbox& its_outbox, const SendArguments& arguments);
  // For an injected buffer that is still needed when the call returns.
  void copy_payload();
  void finish(Status status);

  Outbox* outbox;
  MessageHeader header;
  RemoteRanges ranges;
  IovCopy iov;
  size_t length;
  IovCopy results;
  Report report;
  CompletionLevel level;
  bool fence;
  std::unique_ptr<std::byte[]> copy;
  ListHook hook;          // in its outbox's queue, or among those that await an answer
  uint64_t sequence = 0;  // among the requests to its peer; 0 while it is queued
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
      : params(its_params), regions(its_regions), faults(its_params.faults) {}

  const Params params;
  RegionTable& regions;
  Faults faults;
  Completers completers;
  PerLinkKind<Statistics> statistics;
  Pool<Send> sends;
  Pool<Offer> offers;
  Pool<BulkAccess> accesses;
  Pool<Fetch> fetches;
  Pool<Descriptor> descriptors;
  Pool<BounceBuffer> bounce_buffers;
};

}  // namespace tether
