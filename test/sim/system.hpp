// What the provider gets in place of the system: a clock that the simulator moves, and no sockets.
#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"

namespace tether::sim {

using namespace std::chrono_literals;

inline constexpr Time kDawn{1000s};

inline double in_seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

void set_clock(Time time);
// The provider's log then goes to the trace, and nowhere else.
void capture_log();
// Lines of information take memory, so where that can run out they must not depend on tracing.
void always_log_info(bool is_on);
// The warnings since the last call. The log then forgets them, since each node stands for a process.
std::vector<std::string> take_warnings();

}  // namespace tether::sim
