// What all of an endpoint's peers share.
#pragma once

#include "engine/faults.hpp"
#include "engine/flow.hpp"
#include "engine/peer_events.hpp"
#include "engine/request.hpp"
#include "engine/statistics.hpp"
#include "memory/region_table.hpp"

namespace tether {

class Peer;

// A worker's, for all of its endpoints. An endpoint that has wound down has nothing left in them.
struct RequestPools {
  Pool<Send> sends;
  Pool<Offer> offers;
  Pool<BulkAccess> accesses;
  Pool<Fetch> fetches;
  Pool<TxDescriptor> descriptors;
  Pool<BounceBuffer> bounce_buffers;
};

struct Resources {
  Resources(const Params& its_params, RegionTable& its_regions, RequestPools& its_pools)
      : params(its_params),
        regions(its_regions),
        pools(its_pools),
        faults(its_params.faults),
        budget(its_params) {}

  // For a send that is refused, and a peek that finds nothing. A larger budget may be what they wait for.
  void note_waiting() {
    is_program_waiting = true;
    if (budget.holds_any_peer_back()) on_holding_back();
  }

  const Params params;
  RegionTable& regions;
  RequestPools& pools;
  Faults faults;
  Budget budget;
  // These tell the engine of a peer's first link and of its end, and of what may call for a larger budget.
  Callback<Peer&> on_peer_news;
  Callback<> on_holding_back;
  bool is_program_waiting = false;
  bool has_warned_of_copies = false;
  Completers completers;
  PeerEvents events;
  PerLinkKind<Statistics> statistics;
  Tree<Send, &Send::cancel_hook, Send::Context> cancellable;
};

}  // namespace tether
