// What <rdma/fi_ext_tether.h> says of an endpoint and its peers.
#pragma once

#include <rdma/fi_ext_tether.h>

#include "endpoint.hpp"

namespace tether::test {

// The endpoint records events from the first call on.
inline const fi_tether_ops& tether_ops(fid_ep* endpoint) {
  void* ops = nullptr;
  check_ok(fi_open_ops(&endpoint->fid, FI_TETHER_OPS_1, 0, &ops, nullptr), "fi_open_ops");
  return *static_cast<const fi_tether_ops*>(ops);
}

inline fi_tether_stats live_statistics(fid_ep* endpoint, fi_tether_link link = FI_TETHER_LINK_NONE) {
  fi_tether_stats statistics{};
  check_ok(tether_ops(endpoint).get_stats(endpoint, link, &statistics, sizeof statistics), "get_stats");
  return statistics;
}

inline fi_tether_peer peer_status(fid_ep* endpoint, fi_addr_t peer, Where where = Where::current()) {
  fi_tether_peer status{};
  check_ok(tether_ops(endpoint).get_peer(endpoint, peer, &status), "get_peer", where);
  return status;
}

inline void await_state(fid_ep* endpoint, fi_addr_t peer, fi_tether_state state,
                        Where where = Where::current()) {
  progress_until([&] { return peer_status(endpoint, peer).state == state; }, "a state of the peer", where);
}

inline void cut_link(fid_ep* endpoint, fi_addr_t peer, Where where = Where::current()) {
  check_ok(tether_ops(endpoint).cut_link(endpoint, peer), "cut_link", where);
}

// Waits for the next event, which must be of this type.
inline fi_tether_event expect_event(fid_ep* endpoint, fi_tether_event_type type,
                                    Where where = Where::current()) {
  fi_tether_event event{};
  post([&] { return tether_ops(endpoint).read_event(endpoint, &event); }, where);
  check_eq(event.type, type, "the event", where);
  return event;
}

inline void check_no_event(fid_ep* endpoint, Where where = Where::current()) {
  fi_tether_event event{};
  check_eq(tether_ops(endpoint).read_event(endpoint, &event), -FI_EAGAIN, "reading past the last event",
           where);
}

// The link of the running configuration.
inline fi_tether_link configured_link() {
  if (configuration().link == kVerbs) return FI_TETHER_LINK_VERBS;
  return configuration().link == kShm ? FI_TETHER_LINK_SHM : FI_TETHER_LINK_TCP;
}

// Breaks the link to a connected peer, unless it is shared memory, which cannot resume. A test that calls it
// needs use_default_link_cap().
inline void reset_network_link(fid_ep* endpoint, fi_addr_t peer, Where where = Where::current()) {
  if (configuration().link != kShm) cut_link(endpoint, peer, where);
}

}  // namespace tether::test
