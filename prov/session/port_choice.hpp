// The TCP port of a listener for which the program has named none.
#pragma once

#include "base/log.hpp"
#include "base/params.hpp"
#include "base/random.hpp"

namespace tether {

// Calls `listen` with one port after another, until that gives anything but FI_EADDRINUSE. Port 0 leaves the
// choice to the kernel. `listen` takes `row` ports, of which that is the first.
template <class Listen>
auto listen_at_free_port(const Params& params, Listen listen, size_t row = 1)
    -> decltype(listen(uint16_t{})) {
  // The kernel picks a port that is free at the first IP, and it may be taken at another.
  constexpr size_t kTriesOfKernel = 16;
  // The kernel finds no row. This range reaches past its own, which connections may have riddled.
  constexpr PortRange kDynamicPorts{49152, 65535};
  const std::optional<PortRange> ports = params.ports || row == 1 ? params.ports : kDynamicPorts;
  const size_t width = ports ? ports->last - ports->first + 1U : kTriesOfKernel;
  const size_t count = width >= row ? width - row + 1 : 0;
  // Ranks that start together then seldom meet.
  auto start = ports ? random_value<uint32_t>() : 0U;
  if (!start.ok()) return start.status();
  for (size_t i = 0; i < count; ++i) {
    auto result = listen(static_cast<uint16_t>(ports ? ports->first + (*start + i) % count : 0));
    if (result.status().error() != FI_EADDRINUSE) return result;
  }
  if (params.ports && row == 1) {
    log_warning("every port of FI_TETHER_PORTS=%d-%d is in use; widen it, since each endpoint needs one",
                ports->first, ports->last);
  } else if (params.ports) {
    log_warning(
        "FI_TETHER_PORTS=%d-%d has no %zu free ports in a row; widen it, since a scalable endpoint needs one "
        "for each context",
        ports->first, ports->last, row);
  }
  return Status(FI_EADDRINUSE);
}

}  // namespace tether
