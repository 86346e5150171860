// What all of an endpoint's peers share.
#pragma once

#include "engine/faults.hpp"
#include "engine/flow.hpp"
#include "engine/peer_events.hpp"
#include "engine/region_table.hpp"
#include "engine/request.hpp"
#include "engine/statistics.hpp"

namespace tether {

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
