// What an endpoint has done on each kind of link.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/link_kind.hpp"
#include "link/work_counts.hpp"

namespace tether {

struct Statistics : WorkCounts {
  void count_eager(size_t length) {
    ++frames;
    ++eager;
    bytes += length;
  }

  void operator+=(const Statistics& other);

  // In both directions.
  uint64_t peers = 0;
  uint64_t frames = 0;
  uint64_t bytes = 0;  // of messages
  uint64_t eager = 0;
  uint64_t streamed = 0;
  uint64_t rendezvous = 0;
  uint64_t direct = 0;  // our reads and writes that needed no help from their target
  // As the receiver of a rendezvous.
  uint64_t reads = 0;         // one-sided
  uint64_t pulls = 0;         // ranges asked for in frames
  uint64_t bounce_reads = 0;  // of either kind
  uint64_t retransmits = 0;   // rounds of posting failed pieces again
  // Of links that broke.
  uint64_t reconnects = 0;  // counted on the new one
  uint64_t replayed = 0;    // frames
  uint64_t mismatches = 0;  // damaged frames and pieces
  uint64_t rests = 0;  // links that either side closed on purpose: for want of room, or for a faster path
};

// Of one interface or RDMA port, over all peers.
struct RailStatistics {
  bool has_striped() const { return opened + sent + received > 0; }

  // Of rails. A session's own stream is not one, though its bytes count.
  uint64_t opened = 0;
  uint64_t lost = 0;
  // The bytes of striped transfers. What a peer reads by itself is not seen as sent.
  uint64_t sent = 0;
  uint64_t received = 0;
  // Of streams and rails alike.
  uint64_t outages = 0;
  uint64_t damaged = 0;
};
using RailTable = std::map<std::pair<LinkKind, std::string>, RailStatistics>;

// In the order of a line.
std::vector<uint64_t> values_of(const Statistics& statistics);

// One line for each link that carried data.
std::string describe(const PerLinkKind<Statistics>& statistics);
// One line for each, unless no rail was ever opened.
std::string describe(const RailTable& rails);

}  // namespace tether
