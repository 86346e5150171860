// When a session's link may be closed on purpose, and when the peer is called again afterwards.
#pragma once

#include <algorithm>

#include "session/link_budget.hpp"
#include "wire/frame.hpp"

namespace tether {

// Each call and link gets the time to do what it was made for, so that peers which take turns all get on.
inline std::optional<Reluctance> reluctance_of_call(Duration seated_for, bool is_needed) {
  if (seated_for < std::chrono::seconds(is_needed ? 3 : 1)) return std::nullopt;
  return Reluctance{is_needed ? Reluctance::kBusy : Reluctance::kIdle, now() - seated_for};
}

inline std::optional<Reluctance> reluctance_of_link(Duration seated_for, Reluctance::Grade grade,
                                                    std::optional<Time> heard_at) {
  using enum Reluctance::Grade;
  if (!heard_at) grade = kBusy;
  if (seated_for < std::chrono::milliseconds(grade == kBusy ? 1000 : grade == kAwaited ? 20 : 2))
    return std::nullopt;
  return Reluctance{grade, grade == kBusy ? now() - seated_for : *heard_at};
}

// It lasts from the rest frame until the next link.
class Rest {
 public:
  bool has_begun() const { return closer_ != Closer::kNobody; }
  bool is_peers() const { return closer_ == Closer::kPeer; }
  bool is_move() const { return is_move_; }
  // For an endpoint with that many sessions. `next_rail` is 0 unless the link is to move.
  RestFrame begin(size_t sessions, uint8_t next_rail) {
    start(Closer::kWe, next_rail, kCheckSpacing * static_cast<int64_t>(sessions));
    return {.rail = next_rail, .pause = static_cast<uint32_t>(pause_ / std::chrono::milliseconds(1))};
  }
  void begin_for_peer(const RestFrame& frame) {
    start(Closer::kPeer, frame.rail, std::chrono::milliseconds(frame.pause));
  }
  void end() { closer_ = Closer::kNobody; }

  // Only a call shows that a resting peer has died. The second is asked after each pause.
  Duration pause() const { return pause_; }
  bool is_check_due(bool is_awaited) { return is_awaited || ++pauses_ == kPausesIfUnawaited; }

  // Rates can be misjudged, and the next link may not take the path that is meant, so moves get rarer.
  bool allows_move() {
    if (has_begun() || now() < next_move_) return false;
    move_pause_ = std::clamp(2 * move_pause_, kShortestPause, kLongestPause);
    next_move_ = now() + move_pause_;
    return true;
  }

 private:
  enum class Closer : uint8_t { kNobody, kWe, kPeer };

  static constexpr Duration kShortestPause = std::chrono::seconds(1);
  static constexpr Duration kLongestPause = std::chrono::minutes(10);
  // Between the checks of all of an endpoint's peers.
  static constexpr Duration kCheckSpacing = std::chrono::milliseconds(5);
  // A peer that nothing waits for is called only so that a dead one is forgotten.
  static constexpr uint32_t kPausesIfUnawaited = 64;

  void start(Closer closer, uint8_t next_rail, Duration pause) {
    closer_ = closer;
    is_move_ = next_rail != 0;
    pause_ = std::clamp(pause, kShortestPause, kLongestPause);
    pauses_ = 0;
  }

  Closer closer_ = Closer::kNobody;
  bool is_move_ = false;
  uint32_t pauses_ = 0;
  Duration pause_{};
  Duration move_pause_{};
  Time next_move_;
};

}  // namespace tether
