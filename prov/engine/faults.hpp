// Injected faults, so that the paths that recover from them are run every day.
#pragma once

#include <random>

#include "base/params.hpp"

namespace tether {

class Faults {
 public:
  explicit Faults(const FaultChances& chances) : chances_(chances), generator_(chances.seed) {}

  bool fails_read(bool bounce) { return happens(bounce ? chances_.bounce : chances_.bulk); }
  bool refuses_later_post() { return happens(chances_.second_post); }

 private:
  // The top 53 bits as a fraction: unlike a standard distribution, the same on every platform.
  bool happens(double chance) {
    return chance > 0 && static_cast<double>(generator_() >> 11) * 0x1p-53 < chance;
  }

  FaultChances chances_;
  std::mt19937_64 generator_;
};

}  // namespace tether
