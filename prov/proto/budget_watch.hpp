// Lets the budgets for unexpected messages grow when the program cannot go on otherwise, and else warns that
// they hold a peer back.
#pragma once

#include "base/log.hpp"
#include "proto/receive_queue.hpp"

namespace tether {

class BudgetWatch {
 public:
  BudgetWatch(Budget& budget, ReceiveQueue& receive_queue, EventLoop& loop)
      : budget_(budget), receive_queue_(receive_queue), loop_(loop) {
    budget.watch(Callback<>::to<&BudgetWatch::look_soon>(this));
  }

  // For as long as it lives.
  void add(Source& source) { sources_.push_back(source); }

  bool has_room_for_a_peer() {
    while (!budget_.has_room_for_a_peer() && budget_.can_grow() && receive_queue_.awaits_any_source())
      budget_.grow();
    if (budget_.has_room_for_a_peer()) return true;
    if (!std::exchange(has_warned_, true))
      log_new_warning(
          "new peers must wait until the messages of earlier ones are received: "
          "FI_TETHER_UNEXPECTED_MESSAGES or FI_TETHER_UNEXPECTED_BYTES is reached; receive sooner, or raise "
          "it");
    return false;
  }

 private:
  // A program that has received no unexpected message for this long is waiting for something else.
  static constexpr Duration kPatience = std::chrono::milliseconds(10);
  static constexpr Duration kPauseWhileAway = std::chrono::milliseconds(100);

  void look_soon() {
    if (look_.pending()) return;
    releases_ = budget_.releases();
    returns_ = loop_.returns();
    loop_.at(now() + kPatience, look_);
  }

  void look() {
    const Session* held_back = nullptr;
    bool is_stuck = budget_.take_is_program_waiting();
    for (const Source& source : sources_) {
      if (!source.grant().is_spent()) continue;
      held_back = &source.session();
      is_stuck = is_stuck || receive_queue_.awaits(source.sender());
    }
    if (held_back == nullptr) return;
    // A program that computes may have receives posted, and is not stuck for that.
    if (loop_.has_program_stayed_away_since(returns_)) return loop_.at(now() + kPauseWhileAway, look_);
    if (budget_.can_grow() && (is_stuck || receive_queue_.awaits_any_source()))
      return budget_.releases() == releases_ ? budget_.grow() : look_soon();
    if (std::exchange(has_warned_, true)) return;
    log_new_warning(
        "%s is held back until earlier messages are received: they have reached FI_TETHER_UNEXPECTED_BYTES "
        "(%zu) or FI_TETHER_UNEXPECTED_MESSAGES (%zu); receive sooner, or raise them",
        held_back->address().where().c_str(), static_cast<size_t>(budget_.total().bytes),
        static_cast<size_t>(budget_.total().messages));
  }

  Budget& budget_;
  ReceiveQueue& receive_queue_;
  EventLoop& loop_;
  List<Source, &Source::hook> sources_;
  // When the next look was asked for.
  uint64_t releases_ = 0;
  uint32_t returns_ = 0;
  bool has_warned_ = false;
  Task look_{Callback<>::to<&BudgetWatch::look>(this)};
};

}  // namespace tether
