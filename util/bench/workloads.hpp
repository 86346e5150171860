// Makes each kind of workload. `Workload::make` chooses among them.
#pragma once

#include <memory>
#include <string_view>

#include "util/bench/workload.hpp"

namespace tether::bench {

using MakeWorkload = std::unique_ptr<Workload>(const Case& subject, const Team& team);

MakeWorkload make_latency, make_exchange, make_stream, make_match;  // tagged.cpp
MakeWorkload make_reset, make_busy;                                 // delivery.cpp
MakeWorkload make_crowd;                                            // crowd.cpp
MakeWorkload make_solo, make_getinfo, make_memcpy;                  // alone.cpp
MakeWorkload make_write, make_read, make_atomic;                    // one_sided.cpp
MakeWorkload make_connections;                                      // connections.cpp
MakeWorkload make_threads;                                          // threads.cpp
MakeWorkload make_passive;                                          // passive.cpp

// The machine's limits: the latency test with no protocol in the way.
MakeWorkload make_line_ring, make_pipeline, make_cma, make_split_cma;  // raw_memory.cpp
MakeWorkload make_raw_tcp;                                             // raw_tcp.cpp

struct Limit {
  std::string_view name;
  MakeWorkload* make;
  bool two_hosts;
};

// Null if `name` is left to libfabric.
const Limit* find_limit(std::string_view name);

}  // namespace tether::bench
