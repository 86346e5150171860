// The provider as libfabric knows it.
#pragma once

#include <rdma/fi_ext_tether.h>

#include "base/params.hpp"

namespace tether {

inline constexpr const char* kProviderName = FI_TETHER_PROV_NAME;

// The FI_TETHER_* variables as they are now.
Result<Params> current_params();

}  // namespace tether
