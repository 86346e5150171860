// How fast one stream has been bringing its pieces, and how much it has yet to bring.
#pragma once

#include <algorithm>

#include "base/clock.hpp"

namespace tether {

class Gauge {
 public:
  // Bytes a second, over the time in which it had something to bring. 0 before the first measurement.
  double rate() const { return bytes_ > 0 ? bytes_ / seconds_ : 0; }
  // The bytes that the rate stands on.
  double evidence() const { return bytes_; }
  uint64_t outstanding() const { return outstanding_; }
  // The same, less what has probably come of its oldest piece, which is about `piece` bytes long.
  double still_to_come(double piece) const {
    const double come = rate() * std::chrono::duration<double>(now() - measured_to_).count();
    return std::max(static_cast<double>(outstanding_) - std::min(come, piece), 0.0);
  }
  bool is_idle() const { return outstanding_ == 0; }
  // When it was last given a piece, or became idle.
  Time last_change() const { return changed_at_; }

  void add(uint64_t length) {
    changed_at_ = now();
    if (is_idle()) measured_to_ = changed_at_;
    outstanding_ += length;
  }
  void remove(uint64_t length) {
    outstanding_ -= length;
    if (is_idle()) changed_at_ = now();
  }

  // It has brought this much since the last measurement. Gives the time that took.
  Duration measure(uint64_t landed) {
    const Time time = now();
    const Duration taken = std::max<Duration>(time - std::exchange(measured_to_, time), Duration(1));
    bytes_ = kMemory * bytes_ + static_cast<double>(std::max<uint64_t>(landed, 1));
    seconds_ = kMemory * seconds_ + std::chrono::duration<double>(taken).count();
    return taken;
  }
  void forget() { bytes_ = seconds_ = 0; }

 private:
  // The weight of the past at each measurement.
  static constexpr double kMemory = 0.875;

  double bytes_ = 0;
  double seconds_ = 0;
  uint64_t outstanding_ = 0;
  Time measured_to_;
  Time changed_at_;
};

}  // namespace tether
