// What the provider gets in place of the system: a clock that the simulator moves, and no sockets.
#pragma once

#include "base/clock.hpp"

namespace tether::sim {

using namespace std::chrono_literals;

inline constexpr Time kDawn{1000s};

void set_clock(Time time);
// The provider's log then goes to the trace, and nowhere else.
void capture_log();

}  // namespace tether::sim
