// Finds the workload of a case.
#include "util/bench/workload.hpp"

#include <algorithm>
#include <array>

#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

// In the order of `Test`.
constexpr std::array kMakers{make_latency, make_stream,      make_match,   make_reset,   make_busy,
                             make_crowd,   make_solo,        make_write,   make_read,    make_atomic,
                             make_getinfo, make_connections, make_threads, make_passive, make_exchange};
static_assert(kMakers.size() == kTests.size());

constexpr auto kLimits = std::to_array<Limit>({
    {"raw-ring", make_line_ring, false},
    {"raw-pipeline", make_pipeline, false},
    {"raw-cma", make_cma, false},
    {"raw-cma-split", make_split_cma, false},
    {"raw-memcpy", make_memcpy, false},
    {"raw-tcp", make_raw_tcp, true},
});

}  // namespace

const Limit* find_limit(std::string_view name) {
  const auto* found = std::ranges::find(kLimits, name, &Limit::name);
  return found != kLimits.end() ? found : nullptr;
}

std::unique_ptr<Workload> Workload::make(const Case& subject, const Team& team) {
  if (const Limit* limit = find_limit(subject.provider)) return limit->make(subject, team);
  return kMakers.at(static_cast<std::size_t>(subject.test))(subject, team);
}

}  // namespace tether::bench
