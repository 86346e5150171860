// Notices when an endpoint has had operations but no completion for FI_TETHER_STALL_REPORT.
#pragma once

#include <functional>

#include "proto/completion.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// It looks by the clock, so that a completion costs nothing more for it.
class StallWatch {
 public:
  // `on_stall` is called once for each stall.
  StallWatch(EventLoop& loop, Duration patience, const Completers& completers,
             std::function<bool()> is_waiting, Callback<> on_stall)
      : loop_(loop),
        period_(patience / kLooks),
        completers_(completers),
        is_waiting_(std::move(is_waiting)),
        on_stall_(on_stall) {
    loop_.at(now() + period_, look_);
  }

 private:
  static constexpr uint64_t kLooks = 8;

  void look() {
    loop_.at(now() + period_, look_);
    const uint64_t completions = completers_.activity();
    const bool is_stalled = std::exchange(completions_, completions) == completions && is_waiting_();
    barren_looks_ = is_stalled ? barren_looks_ + 1 : 0;
    // The first of them may have come just after the wait began.
    if (barren_looks_ == kLooks + 1) on_stall_();
  }

  EventLoop& loop_;
  Duration period_;
  const Completers& completers_;
  std::function<bool()> is_waiting_;
  Callback<> on_stall_;
  uint64_t completions_ = 0;
  uint64_t barren_looks_ = 0;
  Task look_{Callback<>::to<&StallWatch::look>(this)};
};

}  // namespace tether
