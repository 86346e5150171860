// Injected faults, so that the paths that recover from them are run every day.
#pragma once

#include <random>

#include "base/bytes.hpp"
#include "base/params.hpp"

namespace tether {

class Faults {
 public:
  explicit Faults(const FaultChances& chances) : chances_(chances), generator_(chances.seed) {}

  // Whether a piece that has landed is to fail. It then overwrites it, as a real failure may.
  bool spoils(MutableBytes piece, bool is_bounce) {
    const bool fails = happens(is_bounce ? chances_.bounce : chances_.bulk);
    if (fails) std::memset(piece.data(), 0xfa, piece.size());
    return fails;
  }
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
