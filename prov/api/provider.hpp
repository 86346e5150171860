// The provider as libfabric knows it.
#pragma once

#include "base/params.hpp"

namespace tether {

inline constexpr const char* kProviderName = "tether";

// The FI_TETHER_* variables as they are now.
Result<Params> current_params();

}  // namespace tether
