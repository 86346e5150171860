// Holds an application's hints against what the provider offers.
#pragma once

#include "api/info.hpp"
#include "base/params.hpp"

namespace tether {

// The name of the first attribute of `hints` that we cannot meet, or null.
const char* unmet_hint(const fi_info& hints, fi_ep_type type, const Params& params);

// The entry for hints that we meet, without its addresses and its domain's name.
Info describe_offer(const fi_info& hints, fi_ep_type type, const Params& params, bool has_rdma);

}  // namespace tether
