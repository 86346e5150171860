// The TCP port of a listener for which the program has named none.
#pragma once

#include "base/log.hpp"
#include "base/params.hpp"
#include "base/random.hpp"

namespace tether {

// Calls `listen` with one port after another, until that gives anything but FI_EADDRINUSE. Port 0 leaves the
// choice to the kernel.
template <class Listen>
auto listen_at_free_port(const Params& params, Listen listen) -> decltype(listen(uint16_t{})) {
  // The kernel picks a port that is free at the first IP, and it may be taken at another.
  constexpr size_t kTriesOfKernel = 16;
  const size_t count = params.ports ? params.ports->last - params.ports->first + 1U : kTriesOfKernel;
  // Ranks that start together then seldom meet.
  auto start = params.ports ? random_value<uint32_t>() : 0U;
  if (!start.ok()) return start.status();
  for (size_t i = 0; i < count; ++i) {
    auto result =
        listen(static_cast<uint16_t>(params.ports ? params.ports->first + (*start + i) % count : 0));
    if (result.status().error() != FI_EADDRINUSE) return result;
  }
  if (params.ports) {
    log_warning("every port of FI_TETHER_PORTS=%d-%d is in use; widen it, since each endpoint needs one",
                params.ports->first, params.ports->last);
  }
  return Status(FI_EADDRINUSE);
}

}  // namespace tether
