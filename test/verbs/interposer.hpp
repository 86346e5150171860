// Stands between a provider and rdma-core, to count calls and objects, to spoil one call, and to play other
// devices.
//
// TETHER_TEST_QUIRK names one of their quirks:
//   no_windows     it advertises memory windows, and cannot make one
//   lost_receives  a queue pair that fails takes a receive with it, which is never reported
//   no_srq         it has no shared receive queues
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <string>
#include <vector>

namespace tether::test {

// Of a function that can be made to fail; or of "command", which is any to the kernel's verbs; or of "work
// request", "RDMA READ" or "RDMA WRITE", the last with bytes and with no immediate data.
size_t calls_of(const std::string& name);

// The kinds of object that are held, each with its number.
std::string held_objects();

// The acquisition that follows `skipped` others fails with ENOMEM.
void fail_acquisition_after(size_t skipped);

// Gives the name of the call that failed, or null if its turn never came.
const char* stop_failing();

// The next work request of at least 1 KiB goes wrong: a bit of a SEND or a WRITE flips, or a READ falls
// short.
void damage_next_long_request();

// What the provider has asked for.
struct Asked {
  struct Sends {
    size_t all = 0;
    size_t signalled = 0;
  };

  std::vector<ibv_qp_cap> send_queues;  // of connected queue pairs
  std::vector<ibv_ah_attr> paths;       // of those, and of datagrams
  std::vector<uint16_t> partitions;     // of both kinds of queue pair
  std::vector<ibv_mtu> mtus;
  std::vector<uint8_t> ack_timeouts;
  std::vector<unsigned> accesses;  // of registrations
  Sends busiest;                   // of one queue pair
};
// Since this was last called.
Asked take_asked();

// From here on every port has these.
void pretend_partitions(std::vector<uint16_t> keys);
void pretend_lid(uint16_t lid);
// From here on a change of a GID is reported as this event.
void disguise_gid_changes_as(ibv_event_type type);

}  // namespace tether::test
