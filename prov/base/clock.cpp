// The only source of time in the provider.
#include "base/clock.hpp"

namespace tether {

Time now() { return std::chrono::steady_clock::now(); }

}  // namespace tether
