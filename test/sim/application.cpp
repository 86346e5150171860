// The program on one node: posts its share of the load at its own pace, and closes when it is told to.
#include "test/sim/application.hpp"

#include "test/sim/chance.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {

Time Application::next_due() const { return next_close_.value_or(std::min(next_post_, next_receive_)); }

bool Application::act() {
  if (next_close_) {
    next_close_ = now() + 500ms;
    return !node_.engine().wind_down();
  }
  if (!node_.is_ready()) {
    next_post_ = next_receive_ = kNever;
    return true;
  }
  if (dice.one_in(40)) take_back_latest();
  if (closing_region_ != nullptr || dice.one_in(40)) close_a_region();
  if (next_post_ <= now() || next_post_ == kNever) post_operations();
  if (next_receive_ <= now() || next_receive_ == kNever) post_receives();
  if (node_.host().net().weather().tempts_application()) cut_a_link();
  return true;
}

void Application::close() {
  TRACE("node %zu starts to close", node_.index());
  next_close_ = now();
  node_.engine().wind_down();
}

void Application::post_operations() {
  next_post_ = kNever;
  for (; operation_ < load_.operations.size() && next_post_ == kNever; ++operation_) {
    Operation& operation = load_.operations[operation_];
    // Each would wait out a timeout of its own, and show nothing new.
    if (operation.from != node_.index() || judge_.has_given_up(operation.from, operation.to)) continue;
    if (!node_.knows(operation.to)) return;
    const Status status = node_.post(operation);
    if (status.error() == FI_EAGAIN) return count(Total::kPushedBack);
    judge_.on_posted(node_, operation, status);
    latest_operation_ = &operation;
    if (dice.one_in(2))
      next_post_ = now() + dice.up_to(dice.pick<Duration>({20us, 20us, 200us, 200us, 2ms, 80ms}));
  }
}

void Application::post_receives() {
  const Pace pace = node_.host().plan().pace;
  next_receive_ = kNever;
  for (; receive_ < load_.receives.size() && next_receive_ == kNever; ++receive_) {
    Receive& receive = load_.receives[receive_];
    if (receive.node != node_.index()) continue;
    const bool waits = pace == Pace::kInOrder && latest_receive_ != nullptr && !latest_receive_->is_complete;
    if (!node_.knows(receive.sender) || (waits && !judge_.has_fate_struck())) return;
    TRACE("node %zu posts a receive for node %zu", node_.index(), receive.sender);
    node_.post(receive);
    latest_receive_ = &receive;
    if (pace != Pace::kEarly || dice.one_in(3))
      next_receive_ =
          now() + dice.up_to(pace == Pace::kEarly ? 30us : dice.pick<Duration>({200us, 2ms, 60ms}));
  }
}

// It is then posted again, so the load keeps its order.
void Application::take_back_latest() {
  Operation* const latest = std::exchange(latest_operation_, nullptr);
  if (latest == nullptr || latest->is_injected || !node_.engine().cancel(latest)) return;
  judge_.on_cancelled(node_, *latest);
  operation_ = latest->id;
}

// One that a peer may be in the middle of. Its memory is free once the table says so.
void Application::close_a_region() {
  if (closing_region_ == nullptr) {
    Operation& operation = load_.operations[dice.below(load_.operations.size())];
    const bool is_in_use = operation.is_posted && !operation.outcome && !operation.remote.iov().empty();
    if (operation.to != node_.index() || !is_in_use || std::exchange(operation.has_lost_region, true)) return;
    TRACE("node %zu closes the region of %zu", node_.index(), operation.id);
    count(Total::kClosedRegions);
    node_.regions().remove(operation.key());
    closing_region_ = &operation;
  }
  if (node_.regions().is_evicting()) return;
  judge_.watch(node_);
  REQUIRE(std::exchange(closing_region_, nullptr)->remote.poison(), "a write went outside its region");
}

void Application::cut_a_link() {
  const auto& sessions = node_.engine().switchboard().sessions();
  if (sessions.empty() || !sessions[dice.below(sessions.size())]->break_link().ok()) return;
  count(Total::kCuts);
  for (End* end : node_.host().ends())
    end->was_spoilt = end->was_spoilt || (end->is_closed && end->user != nullptr);
}

void Application::cancel(Receive& receive) {
  receive.is_cancelled = true;
  REQUIRE(node_.engine().cancel(&receive), "a receive of node %zu neither ends nor can be cancelled",
          node_.index());
  judge_.watch(node_);
}

void Application::tidy_up() {
  REQUIRE(closing_region_ == nullptr, "a region of node %zu never closes", node_.index());
  for (Receive& receive : load_.receives) {
    if (receive.node == node_.index() && !receive.is_complete) cancel(receive);
  }
  for (const bool is_tagged : {false, true}) {
    while (node_.engine().inbox().in_use() > 0) {
      Receive& receive =
          load_.receives.emplace_back(Receive{node_.index(), {}, is_tagged, {}, 0, Buffer(kMostEager, 1)});
      node_.post(receive);
      judge_.watch(node_);
      if (receive.is_complete) continue;
      cancel(receive);
      break;
    }
  }
  receive_ = load_.receives.size();
}

}  // namespace tether::sim
