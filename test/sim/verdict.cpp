// Judges a run once nothing more happens in it.
#include "test/sim/judge.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {

void Judge::check_finished(Node& node) const {
  const size_t index = node.index();
  for (const Operation& operation : load_.operations) {
    if (operation.from != index || (!operation.is_posted && has_given_up(index, operation.to))) continue;
    REQUIRE(operation.is_posted, "operation %zu gets FI_EAGAIN for ever", operation.id);
    REQUIRE(operation.is_silent || operation.outcome, "operation %zu never completes", operation.id);
  }
  REQUIRE(node.ended_operations() == accepted_[index], "node %zu has not counted each operation once", index);
  for (const Receive& receive : load_.receives) {
    if (receive.node != index || receive.is_complete) continue;
    REQUIRE(receive.is_posted, "node %zu waits for ever for a message of node %zu", index, receive.sender);
    if (!receive.source) continue;
    const Peer* const peer = node.session_with(*receive.source);
    const bool stays_posted = peer->state() == Session::State::kDeparted ||
                              (plan_.has_bare_addresses && is_closed(*receive.source));
    REQUIRE(stays_posted, "a receive of node %zu from node %zu never ends", index, *receive.source);
  }
  for (size_t other = 0; node.knows(other); ++other) {
    if (!plan_.is_connection || other != index) check_end_of(node, other);
  }
}

void Judge::check_end_of(Node& node, size_t other) const {
  Session* const peer = node.session_with(other);
  if (peer == nullptr || peer->state() == Session::State::kIdle) return;
  // No deadline runs while nothing waits for the peer.
  if (is_severed(node.index(), other) && peer->state() == Session::State::kResuming && !peer->is_awaited())
    return;
  const int cause = peer->cause().error();
  bool is_right = peer->state() == Session::State::kConnected;
  if (is_severed(node.index(), other)) {
    // A goodbye can be lost, and a death can be out of reach.
    is_right = peer->has_ended() &&
               (cause == 0 ? is_closed(other)
                           : cause == FI_ETIMEDOUT || (cause == FI_ECONNRESET &&
                                                       (plan_.fate != Fate::kOutage || is_closed(other))));
    if (cause == 0) count(Total::kGoodbyes);
  }
  REQUIRE(is_right, "node %zu ends in state %d with node %zu: %s", node.index(),
          static_cast<int>(peer->state()), other, peer->cause().text());
}

void Judge::check_holds_nothing(Node& node) const {
  const Resources& resources = node.engine().resources();
  const auto check = [&](const char* what, size_t held) {
    REQUIRE(held == 0, "node %zu leaks %zu of: %s", node.index(), held, what);
  };
  check("sends", resources.sends.in_use());
  check("offers", resources.offers.in_use());
  check("accesses", resources.accesses.in_use());
  check("fetches", resources.fetches.in_use());
  check("descriptors", resources.descriptors.in_use());
  check("bounce buffers", resources.bounce_buffers.in_use());
  for (const End* end : node.host().ends()) {
    check("tokens", end->tokens);
    check("exposures", end->exposures.size());
  }
  // It closes with receives posted, and with messages that it never took.
  if (is_closed(node.index())) return;
  check("receives and unexpected messages", node.engine().inbox().in_use());
  check("messages of the budget", static_cast<size_t>(resources.budget.held().messages));
  check("bytes of the budget", static_cast<size_t>(resources.budget.held().bytes));
}

// Closing takes a frame for safe once the peer's kernel has it, and cannot hear that it was dropped there.
// It also gives up at the timeout on a peer that sleeps.
bool Judge::may_have_lost_last_frames(size_t receiver) const {
  return net_.weather().has_paused_for_long() || std::ranges::any_of(net_.ends(), [&](const End& end) {
           return end.host.node() == receiver && end.was_spoilt && end.other->took_all_for_safe;
         });
}

bool Judge::must_arrive(const Operation& operation) const {
  if (!operation.is_posted || operation.kind == Operation::kRead || operation.has_wrong_key ||
      operation.has_lost_region || operation.outcome.value_or(0) != 0)
    return false;
  if (!is_severed(operation.from, operation.to)) return true;
  if (operation.outcome && operation.level >= CompletionLevel::kTransmit) return true;
  const bool is_cut_off =
      plan_.fate == Fate::kOutage && (operation.from == plan_.victim || operation.to == plan_.victim);
  if (!is_closed(operation.from) || is_cut_off || may_have_lost_last_frames(operation.to)) return false;
  // After a reset, the accepting side of a connection does not wait long for its client to call again.
  if (plan_.is_client(operation.to) && plan_.faults > 0) return false;
  // What waits behind a fence is dropped with the transfers that closing cuts short.
  const bool is_behind_fence =
      std::ranges::any_of(std::span(load_.operations).first(operation.id), [&](const Operation& earlier) {
        return earlier.shares_path_with(operation) && earlier.is_fenced && !earlier.outcome;
      });
  return operation.outcome || (operation.is_silent && !is_behind_fence);
}

void Judge::check_arrivals(Node& node) const {
  std::array<uint64_t, kMostNodes> sums{};
  for (const Operation& operation : load_.operations) {
    if (operation.to != node.index()) continue;
    if (operation.is_atomic() && operation.arrival) sums[operation.from] += operation.operand();
    // An inject that goes as a header can run out of retransmits, which a closing sender does not hear.
    const bool has_failed_openly =
        operation.arrival == FI_EIO && !operation.outcome && plan_.may_run_out_of_retransmits;
    REQUIRE(operation.arrival == 0 || has_failed_openly || !must_arrive(operation), "operation %zu is lost",
            operation.id);
  }
  REQUIRE(sums == load_.counters[node.index()], "a counter of node %zu is not the sum of its atomics",
          node.index());
  check_order(node.index());
}

// Of two messages from one sender that a receive accepts, it does not take the later and leave the earlier.
void Judge::check_order(size_t node) const {
  for (auto first = load_.receives.begin(); first != load_.receives.end(); ++first) {
    if (first->node != node || first->message == nullptr) continue;
    for (auto second = std::next(first); second != load_.receives.end(); ++second) {
      const Operation* const left = second->message;
      if (left == nullptr || !left->shares_path_with(*first->message)) continue;
      const bool accepts = left->is_tagged == first->is_tagged && first->tag.value_or(left->tag) == left->tag;
      REQUIRE(!accepts || left->id > first->message->id, "message %zu passes %zu", first->message->id,
              left->id);
    }
  }
}

void Judge::on_exit(size_t node) {
  REQUIRE(!closes_in_calm_[node] || now() < *closes_since_[node] + kTimeout,
          "node %zu closes only at the timeout", node);
  bool is_guarded = true;
  for (Operation& operation : load_.operations) {
    if (operation.from == node) is_guarded &= operation.local.poison();
    if (operation.to == node) is_guarded &= operation.remote.poison();
  }
  for (Receive& receive : load_.receives) {
    if (receive.node == node) is_guarded &= receive.buffer.poison();
  }
  REQUIRE(is_guarded, "node %zu wrote outside a buffer", node);
}

void Judge::check_buffers() const {
  for (const Operation& operation : load_.operations) {
    REQUIRE(operation.local.is_still_poisoned() && operation.remote.is_still_poisoned(),
            "a buffer of operation %zu is written after its end", operation.id);
  }
  for (const Receive& receive : load_.receives)
    REQUIRE(receive.buffer.is_still_poisoned(), "a receive of node %zu is written after its end",
            receive.node);
}

}  // namespace tether::sim
