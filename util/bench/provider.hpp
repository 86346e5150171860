// Asks libfabric for a provider.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "util/common/fabric.hpp"

namespace tether::bench {

struct Needs {
  std::string provider;
  std::string ip;               // The interface to prefer, where a provider has an entry for each.
  std::uint64_t caps = 0;       // Beyond tagged messages.
  std::size_t receives = 0;     // Posted at once; 0 takes the provider's default.
  fi_ep_type type = FI_EP_RDM;  // FI_EP_MSG has untagged messages instead.
  fi_threading threading = FI_THREAD_DOMAIN;
  fi_progress progress = FI_PROGRESS_UNSPEC;
};

// Asks the way an MPI does.
Owned<fi_info> make_hints(const Needs& needs);

// Every entry that fits, which is at least one.
Owned<fi_info> get_info(const fi_info& hints);

// The one entry to open.
Owned<fi_info> find_provider(const Needs& needs);

}  // namespace tether::bench
