// Judges a run once nothing more happens in it.
#include <ranges>

#include "test/sim/judge.hpp"

namespace tether::sim {

void Judge::check_finished(Node& node) const {
  const size_t index = node.index();
  for (const Operation& operation : load_.operations) {
    if (operation.from != index || !is_due(operation) ||
        (!operation.is_posted && has_given_up(index, operation.to)))
      continue;
    REQUIRE(operation.is_posted, "operation %zu gets FI_EAGAIN for ever", operation.id);
    REQUIRE(operation.is_silent || operation.outcome, "operation %zu never completes", operation.id);
  }
  REQUIRE(node.ended_operations() == accepted_[index], "node %zu has not counted each operation once", index);
  for (const Receive& receive : load_.receives) {
    if (receive.node != index || receive.is_complete || receive.own == nullptr ||
        (receive.own->is_in_sequel && !has_sequel_begun_))
      continue;
    REQUIRE(receive.is_posted, "node %zu waits for ever for a message of node %zu", index, receive.own->from);
    if (!receive.source) continue;
    const Session* const peer = node.session_with(*receive.source);
    // A multi-receive buffer may have taken its message, and a host and port passes to whoever is there now.
    const bool has_had_message =
        plan_.nodes[index].packs_untagged && !receive.is_tagged && receive.own->arrival;
    const bool names_successor =
        plan_.has_bare_addresses &&
        (is_closed(*receive.source) || witness_.are_parted(index, *receive.source) ||
         (plan_.sequel == Sequel::kRestart && plan_.site_of(*receive.source) == plan_.victim));
    const bool stays_posted =
        names_successor || peer->state() == Session::State::kDeparted ||
        (witness_.are_parted(index, *receive.source) && peer->generation() > 0 && !peer->has_ended()) ||
        (receive.multi_minimum &&
         (has_had_message || receive.messages > 0 || is_severed(index, *receive.source)) &&
         (peer->state() == Session::State::kConnected || (plan_.max_links && !peer->has_ended())));
    REQUIRE(stays_posted, "a receive of node %zu from node %zu never ends", index, *receive.source);
  }
  for (size_t other = 0; node.knows(other); ++other) {
    // A session begins anew only when it is used.
    const bool is_left_over =
        has_healed_ && std::ranges::none_of(load_.operations, [&](const Operation& operation) {
          return operation.is_in_sequel && operation.from == index && operation.to == other;
        });
    if (!is_left_over && (!plan_.is_connection || other != index)) check_end_of(node, other);
  }
}

void Judge::check_end_of(Node& node, size_t other) const {
  Session* const peer = node.session_with(other);
  if (peer == nullptr || peer->state() == Session::State::kIdle) return;
  // No deadline runs while nothing waits for the peer.
  if (is_severed(node.index(), other) && peer->state() == Session::State::kResuming &&
      !node.peer_of(*peer).is_awaited())
    return;
  // A session that rests calls its peer now and then.
  const bool may_rest =
      peer->state() == Session::State::kResting || peer->state() == Session::State::kResuming;
  if (plan_.max_links && may_rest && (!is_severed(node.index(), other) || !node.peer_of(*peer).is_awaited()))
    return;
  const int cause = peer->cause().error();
  bool is_right = peer->state() == Session::State::kConnected || (plan_.max_links && may_rest);
  if (is_severed(node.index(), other)) {
    // A goodbye can be lost, and a death can be out of reach.
    const bool is_parted = witness_.are_parted(node.index(), other);
    // A narrow path may have had no long frame to drop, and a peer that was cut off may have begun anew.
    is_right = peer->has_ended()
                   ? (cause == 0 ? is_closed(other) && (other != plan_.victim || plan_.fate != Fate::kExit)
                                 : cause == FI_ETIMEDOUT || (cause == FI_ENOMEM && is_parted) ||
                                       (cause == FI_ECONNRESET && (plan_.fate != Fate::kLastingOutage ||
                                                                   is_closed(other) || is_parted)))
                   : is_right && !is_closed(other) && (plan_.fate == Fate::kNarrowPath || is_parted);
    if (peer->state() == Session::State::kDeparted) count(Total::kGoodbyes);
  }
  REQUIRE(is_right, "node %zu ends in state %d with node %zu: %s", node.index(),
          static_cast<int>(peer->state()), other, peer->cause().text());
}

void Judge::check_holds_nothing(Node& node) const {
  const RequestPools& pools = node.pools();
  const auto check = [&](const char* what, size_t held) {
    REQUIRE(held == 0, "node %zu leaks %zu of: %s", node.index(), held, what);
  };
  check("sends", pools.sends.in_use());
  check("accesses", pools.accesses.in_use());
  node.engine().receive_queue().requests().pool().for_each(
      [&](const ReceiveRequest& request) { check("receives in a rendezvous", request.rendezvous ? 1 : 0); });
  check("descriptors", pools.descriptors.in_use());
  check("bounce buffers", pools.bounce_buffers.in_use());
  for (const End* end : node.host().ends()) {
    check("tokens", end->tokens);
    check("exposures", end->exposures.size());
  }
  // It closes with receives posted, and with messages that it never took.
  if (is_closed(node.index())) return;
  check("receives and unexpected messages", node.engine().receive_queue().in_use());
  // The start of a streamed message stays for as long as its session may resume.
  if (std::ranges::any_of(node.engine().peers(), [](const Peer& peer) {
        return peer.session().state() == Session::State::kResuming && peer.source().grant().holds_any();
      }))
    return;
  check("messages of the budget", static_cast<size_t>(node.engine().budget().held().messages));
  check("bytes of the budget", static_cast<size_t>(node.engine().budget().held().bytes));
}

bool Judge::is_taken_for_sent(const Operation& operation) const {
  if (!operation.is_posted || operation.is_past || operation.kind == Operation::kRead ||
      operation.has_wrong_key || operation.has_lost_region || operation.outcome.value_or(0) != 0)
    return false;
  // What waits behind a fence is dropped with the transfers that closing cuts short.
  const bool is_behind_fence =
      is_closed(operation.from) &&
      std::ranges::any_of(std::span(load_.operations).first(operation.id), [&](const Operation& earlier) {
        return earlier.shares_path_with(operation) && earlier.is_fenced && !earlier.outcome;
      });
  return operation.outcome || (operation.is_silent && !is_behind_fence);
}

// These are the ways in which closing may end before a peer that can be reached has all.
bool Judge::may_close_too_soon(size_t sender, size_t receiver) const {
  if (has_closed_at_deadline_[sender] && net_.host(receiver).has_overslept) return true;
  if (has_closed_after_reset_[sender] && plan_.is_client(receiver)) return true;
  // Closing takes a frame for safe once the peer's kernel has it, and cannot hear that it was dropped there.
  return std::ranges::any_of(net_.ends(), [&](const End& end) {
    return end.host.node() == receiver && end.was_spoilt && end.other->host.node() == sender &&
           end.other->took_all_for_safe;
  });
}

bool Judge::may_be_lost(const Operation& operation) const {
  const size_t from = operation.from;
  const size_t to = operation.to;
  if (!is_severed(from, to)) return false;
  const bool is_parted = witness_.are_parted(from, to);
  if (operation.outcome && operation.level >= CompletionLevel::kTransmit && !is_parted) return false;
  const bool is_cut_off = plan_.cuts_victim_off() && (from == plan_.victim || to == plan_.victim);
  return is_parted || is_cut_off || may_close_too_soon(from, to);
}

void Judge::check_arrivals(Node& node) const {
  std::array<uint64_t, kMostNodes> sums{};
  for (const Operation& operation : load_.operations) {
    if (operation.to != node.index()) continue;
    if (operation.is_atomic() && operation.arrival) sums[operation.from] += operation.operand();
    // An inject that goes as a header can run out of retransmits, which a closing sender does not hear.
    const bool has_failed_openly =
        operation.arrival == FI_EIO && !operation.outcome && plan_.may_run_out_of_retransmits;
    const bool is_from_the_dead = plan_.fate == Fate::kDeath && operation.from == plan_.victim &&
                                  (!operation.outcome || operation.level < CompletionLevel::kTransmit);
    if (operation.arrival == 0 || has_failed_openly || is_from_the_dead || !is_taken_for_sent(operation))
      continue;
    REQUIRE(may_be_lost(operation), "operation %zu is lost", operation.id);
    REQUIRE(witness_.has_said_loss(operation.from, operation.to) ||
                witness_.has_said_loss(operation.to, operation.from),
            "operation %zu is lost in silence", operation.id);
    count(Total::kLossesSaidAloud);
  }
  REQUIRE(sums == load_.counters[node.index()], "a counter of node %zu is not the sum of its atomics",
          node.index());
  check_order(node.index());
}

void Judge::on_exit(size_t node) {
  // The accepting side of a connection gives its client this long to call again after a reset.
  constexpr Duration kGraceAfterReset = 400ms;
  const Host& host = net_.host(node);
  has_closed_at_deadline_[node] =
      is_closed(node) && host.running_time() >= *closes_since_[node] + host.plan().params.timeout;
  has_closed_after_reset_[node] = host.reset_at <= now() - kGraceAfterReset;
  const bool has_had_sleeper =
      std::ranges::any_of(std::views::iota(size_t{0}, plan_.sites),
                          [&](size_t other) { return other != node && net_.host(other).has_overslept; });
  // A parting fails the receives that its messages would have met.
  REQUIRE(!closes_in_calm_[node] || !has_closed_at_deadline_[node] || has_had_sleeper ||
              witness_.are_any_parted(),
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
