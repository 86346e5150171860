// The only source of time in the provider.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

namespace tether {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Time kAtOnce{Duration(1)};
inline constexpr Time kNever = Time::max();

// In a file of its own, so that the simulator can link its clock instead.
Time now();

// Changes at every kernel tick (1 to 10 ms), and costs a fifth of now(): cheap enough for every poll.
inline int64_t kernel_tick() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return (time.tv_sec << 32) + time.tv_nsec;
}

}  // namespace tether
