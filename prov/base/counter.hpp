// The two counts of a completion counter. Any number of workers may add to them at once.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/callback.hpp"

namespace tether {

// Every access is sequentially consistent: a sleeper asks for a wake-up and then reads the counts, while a
// writer changes them and then looks for that request.
class Counter {
 public:
  enum Kind { kSuccesses, kErrors };

  // `wake` may be called from any thread, once for each wake_on_change().
  explicit Counter(Callback<> wake = {}) : wake_(wake) {}

  uint64_t get(Kind kind) const { return counts_[kind]; }
  uint64_t total() const { return get(kSuccesses) + get(kErrors); }

  // Gives the new count.
  uint64_t add(Kind kind, uint64_t amount) {
    const uint64_t count = counts_[kind] += amount;
    changed();
    return count;
  }
  void set(Kind kind, uint64_t count) {
    counts_[kind] = count;
    changed();
  }
  void count(bool success) { add(success ? kSuccesses : kErrors, 1); }

  void wake_on_change() { is_watched_ = true; }

 private:
  void changed() {
    if (is_watched_ && is_watched_.exchange(false)) [[unlikely]]
      wake_();
  }

  std::array<std::atomic<uint64_t>, 2> counts_{};
  std::atomic<bool> is_watched_ = false;
  Callback<> wake_;
};

}  // namespace tether
