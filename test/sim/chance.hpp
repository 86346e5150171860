// The one source of chance. Two draws never share an expression whose order is the compiler's choice.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "base/clock.hpp"

namespace tether::sim {

// SplitMix64, which unlike a standard distribution is the same on every platform.
class Dice {
 public:
  explicit Dice(uint64_t seed = 0) : state_(seed * 0xd1342543de82ef95) {}

  uint64_t next() {
    uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
  }
  size_t below(size_t limit) { return next() % limit; }
  size_t between(size_t least, size_t most) { return least + below(most - least + 1); }
  bool one_in(size_t cases) { return below(cases) == 0; }
  Duration up_to(Duration most) { return Duration(below(static_cast<size_t>(most.count()) + 1)); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  uint64_t state_;
};

inline Dice dice;

}  // namespace tether::sim
