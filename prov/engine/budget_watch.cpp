// Lets the budgets for unexpected messages grow when the program cannot go on otherwise, and else warns that
// they hold a peer back.
#include "engine/budget_watch.hpp"

#include "base/log.hpp"

namespace tether {
namespace {

// A program that has received no unexpected message for this long is waiting for something else.
constexpr Duration kPatience = std::chrono::milliseconds(10);

}  // namespace

BudgetWatch::BudgetWatch(Resources& resources, ReceiveQueue& receive_queue, ConnectionManager& manager)
    : resources_(resources), receive_queue_(receive_queue), manager_(manager) {
  resources.on_holding_back = Callback<>::to<&BudgetWatch::look_soon>(this);
  manager.ask_for_room([this] { return has_room_for_a_peer(); });
}

void BudgetWatch::look_soon() {
  if (look_.pending()) return;
  releases_ = resources_.budget.releases();
  manager_.caller().loop.at(now() + kPatience, look_);
}

void BudgetWatch::look() {
  Budget& budget = resources_.budget;
  const Peer* held_back = nullptr;
  bool is_stuck = std::exchange(resources_.is_program_waiting, false);
  for (const auto& session : manager_.sessions()) {
    const auto& peer = static_cast<const Peer&>(*session);
    if (!peer.grant().is_spent()) continue;
    held_back = &peer;
    is_stuck = is_stuck || !peer.directed_receives().empty();
  }
  if (held_back == nullptr) return;
  if (budget.can_grow() && (is_stuck || receive_queue_.awaits_any_source()))
    return budget.releases() == releases_ ? budget.grow() : look_soon();
  if (std::exchange(has_warned_, true)) return;
  log_new_warning(
      "%s is held back until earlier messages are received: they have reached FI_TETHER_UNEXPECTED_BYTES "
      "(%zu) or FI_TETHER_UNEXPECTED_MESSAGES (%zu); receive sooner, or raise them",
      held_back->address().where().c_str(), static_cast<size_t>(budget.total().bytes),
      static_cast<size_t>(budget.total().messages));
}

bool BudgetWatch::has_room_for_a_peer() {
  Budget& budget = resources_.budget;
  while (!budget.has_room_for_a_peer() && budget.can_grow() && receive_queue_.awaits_any_source())
    budget.grow();
  if (budget.has_room_for_a_peer()) return true;
  if (!std::exchange(has_warned_, true))
    log_new_warning(
        "new peers must wait until the messages of earlier ones are received: FI_TETHER_UNEXPECTED_MESSAGES "
        "or FI_TETHER_UNEXPECTED_BYTES is reached; receive sooner, or raise it");
  return false;
}

}  // namespace tether
