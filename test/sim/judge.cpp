// Judges each completion as it comes.
#include "test/sim/judge.hpp"

namespace tether::sim {

bool Judge::is_severed(size_t node, size_t other) const {
  if (is_closed(node) || is_closed(other) || witness_.are_parted(node, other)) return true;
  if (!fate_time_ || (node != plan_.victim && other != plan_.victim)) return false;
  return plan_.ends_victim() || (plan_.cuts_victim_off() && node != other && !has_healed_);
}

// If not, the end of its process looks like an outage.
bool Judge::can_dial_home_of(size_t node) const {
  return !plan_.nodes[node].is_behind_nat && !plan_.is_client(node) && !net_.weather().has_closed_a_path();
}

void Judge::on_fate(std::span<const std::unique_ptr<Node>> nodes) {
  fate_time_ = latest_event_ = now();
  if (!plan_.ends_victim()) return;
  const auto is_connected = [](const Session* peer) { return peer != nullptr && peer->stream() != nullptr; };
  // A link that one side has given up on, or a dial that is still out, may yet take the place of this one.
  for (size_t node = 0; node < plan_.sites && net_.weather().is_calm(); ++node) {
    const Session* const there = nodes[node]->session_with(plan_.victim);
    const Session* const back = nodes[plan_.victim]->session_with(node);
    saw_fate_clearly_[node] =
        node != plan_.victim && is_connected(there) && is_connected(back) && there->epoch() == back->epoch();
  }
}

void Judge::on_close(Node& node) {
  latest_event_ = now();
  closes_since_[node.index()] = node.host().running_time();
  saw_fate_clearly_[node.index()] = false;
  const auto is_sound = [](const Peer& known) {
    return known.session().stream() != nullptr || known.session().has_ended();
  };
  closes_in_calm_[node.index()] = plan_.ends_victim() && plan_.fate != Fate::kDeath &&
                                  net_.weather().is_calm() && can_dial_home_of(plan_.victim) &&
                                  can_dial_home_of(plan_.follower()) &&
                                  std::ranges::all_of(node.engine().peers(), is_sound);
}

void Judge::on_sequel() {
  has_sequel_begun_ = true;
  latest_event_ = now();
}

void Judge::on_renewal() {
  for (Operation& operation : load_.operations) operation.is_past = !operation.is_in_sequel;
  has_healed_ = true;
  has_given_up_ = {};
  witness_.forget_losses();
}

void Judge::on_posted(Node& node, Operation& operation, Status status) {
  TRACE("node %zu posts %zu to %zu: kind %d, %zu bytes, level %d, inject %d, silent %d, fence %d: %s",
        node.index(), operation.id, operation.to, operation.kind, operation.length,
        static_cast<int>(operation.level), operation.is_injected, operation.is_silent, operation.is_fenced,
        status.text());
  count(Total::kOperations);
  latest_event_ = now();
  operation.is_posted = true;
  if (operation.is_injected && operation.kind != Operation::kFetchAdd) give_back(operation.local);
  if (status.ok()) {
    ++accepted_[node.index()];
  } else {
    REQUIRE(operation.is_silent, "operation %zu is refused: %s", operation.id, status.text());
    on_completion(node, operation, status.error());
  }
}

void Judge::on_cancelled(Node& node, Operation& operation) {
  TRACE("node %zu cancels %zu", node.index(), operation.id);
  count(Total::kCancelledSends);
  CompletionQueue& queue = node.completions();
  REQUIRE(queue.size() == 1 && queue.front().context == &operation && queue.front().error == FI_ECANCELED,
          "operation %zu is cancelled without its entry", operation.id);
  queue.pop();
  operation.is_posted = false;
}

void Judge::watch(Node& node) {
  witness_.watch(node);
  for (CompletionQueue& queue = node.completions(); !queue.empty(); queue.pop()) {
    const Completion& completion = queue.front();
    latest_event_ = now();
    REQUIRE(!is_closed(node.index()), "node %zu has a completion while it closes", node.index());
    const int error = completion.error;
    REQUIRE(error == 0 || error == FI_ETRUNC || error == FI_ECANCELED || error == FI_ENOMSG ||
                completion.peer != nullptr || node.host().failed_allocations > 0,
            "an error names no peer");
    if (completion.context == nullptr) {
      on_arrival(node, load_.operations.at(completion.data), 0);
    } else if ((completion.flags & FI_PEEK) != 0) {
      on_peek(node, *static_cast<Receive*>(completion.context), completion);
    } else if ((completion.flags & (FI_RECV | FI_MULTI_RECV)) != 0) {
      on_receive(node, *static_cast<Receive*>(completion.context), completion);
    } else {
      on_completion(node, *static_cast<Operation*>(completion.context), completion.error);
    }
  }
  check_budget(node);
  node.pools().sends.for_each([](const SendRequest& send) {
    if (send.stage == SendRequest::kParked &&
        !std::exchange(static_cast<Operation*>(send.report.context)->went_as_header, true))
      count(Total::kHeadersOnly);
  });
  if (saw_fate_clearly_[node.index()]) check_victim_is_missed(node);
}

void Judge::check_error(Node& node, size_t other, int error) {
  count(Total::kErrors);
  // Reads of what a closing peer has taken back fail, and the retransmits may run out before it says why.
  if (error == FI_EIO && (plan_.may_run_out_of_retransmits || is_closed(other))) return;
  REQUIRE(is_severed(node.index(), other), "an operation of node %zu fails, though its faults healed: %s",
          node.index(), fi_strerror(error));
  const Session* const peer = node.session_with(other);
  // The receive of a rendezvous whose sender has gone fails either way, and a shortage may come first.
  if (error == FI_ENOMEM && node.host().failed_allocations > 0 &&
      (is_closed(other) || (peer != nullptr && peer->has_ended())))
    return;
  REQUIRE(error == FI_ESHUTDOWN || error == FI_ECONNRESET || witness_.has_said_loss(node.index(), other),
          "an operation of node %zu fails without a warning: %s", node.index(), fi_strerror(error));
  if (error == FI_ENOMEM && witness_.are_parted(node.index(), other)) return;
  if (error == FI_ESHUTDOWN) {
    REQUIRE(is_closed(other), "an operation of node %zu fails as if node %zu had closed", node.index(),
            other);
  } else if (peer != nullptr && peer->has_ended()) {
    // A call to its host and port may have failed as well, or a session that the peer began anew.
    REQUIRE(error == peer->cause().error() || plan_.has_bare_addresses ||
                witness_.are_parted(node.index(), other),
            "an operation of node %zu fails with '%s', and its session with '%s'", node.index(),
            fi_strerror(error), peer->cause().text());
  } else {
    // A bare address is called again after its peer has ended, and nobody may be there.
    const bool has_no_successor = plan_.has_bare_addresses && error == FI_ECONNRESET;
    const bool is_late = node.host().running_time() >= node.host().plan().params.connect_timeout;
    REQUIRE(has_no_successor || (is_late && (peer == nullptr || peer->state() <= Session::State::kDialling)),
            "an operation of node %zu fails while its session goes on: %s", node.index(), fi_strerror(error));
    has_given_up_[node.index()][other] = true;
  }
}

void Judge::on_completion(Node& node, Operation& operation, int error) {
  const size_t id = operation.id;
  TRACE("node %zu completes %zu: %s", node.index(), id, fi_strerror(error));
  REQUIRE(operation.is_posted && !operation.outcome, "operation %zu completes twice", id);
  REQUIRE(!operation.is_silent || (error != 0 && error != FI_ESHUTDOWN), "inject %zu has an entry: %s", id,
          fi_strerror(error));
  operation.outcome = error;
  if (error != 0) {
    // A read of memory that is taken back fails, and the retransmits may run out before its owner says why.
    const bool is_for_key =
        (error == FI_EKEYREJECTED && (operation.has_wrong_key || operation.has_lost_region)) ||
        (error == FI_EIO && operation.has_lost_region);
    if (!is_for_key) check_error(node, operation.to, error);
    return give_back(operation.local);
  }
  REQUIRE(!operation.has_wrong_key, "operation %zu succeeds with a wrong key", id);
  const bool awaits_arrival = operation.kind == Operation::kMessage
                                  ? operation.level == CompletionLevel::kMatch
                                  : operation.kind != Operation::kRead;
  REQUIRE(!awaits_arrival || operation.arrival || is_closed(operation.to),
          "operation %zu completes before it has arrived", id);
  if (operation.kind == Operation::kRead)
    REQUIRE(operation.local.starts_with(id, operation.length), "read %zu has wrong bytes", id);
  if (operation.kind == Operation::kFetchAdd) check_fetched(operation);
  give_back(operation.local);
}

void Judge::check_fetched(const Operation& operation) const {
  uint64_t wanted = 0;
  for (const Operation& earlier : std::span(load_.operations).first(operation.id)) {
    if (earlier.is_atomic() && earlier.shares_path_with(operation) && earlier.arrival)
      wanted += earlier.operand();
  }
  Bytes bytes = bytes_in(operation.local.iov().front());
  REQUIRE(take<uint64_t>(bytes) == wanted, "atomic %zu fetches a wrong value", operation.id);
}

void Judge::on_arrival(const Node& node, Operation& operation, int error) {
  const size_t id = operation.id;
  TRACE("node %zu has %zu: %s", node.index(), id, fi_strerror(error));
  REQUIRE(operation.is_posted && operation.to == node.index(), "operation %zu arrives at a wrong node", id);
  REQUIRE(!operation.arrival, "operation %zu arrives twice", id);
  REQUIRE(!operation.is_past, "operation %zu arrives in a later session", id);
  operation.arrival = error;
  if (error != 0) return;
  if (is_closed(operation.from)) count(Total::kArrivedAfterClose);
  if (operation.kind == Operation::kWrite) {
    REQUIRE(operation.remote.starts_with(id, operation.length), "write %zu has wrong bytes", id);
    give_back(operation.remote);
  }
  for (const Operation& other : load_.operations) {
    if (!other.shares_path_with(operation) || !other.is_posted || other.is_past) continue;
    REQUIRE(!operation.is_atomic() || !other.is_atomic() || other.id <= id || !other.arrival,
            "atomic %zu passes %zu", other.id, id);
    const bool is_under_way = other.kind != Operation::kMessage && other.kind != Operation::kRead &&
                              !other.has_wrong_key && !other.has_lost_region && !other.arrival &&
                              !other.outcome;
    REQUIRE(!operation.is_fenced || other.id >= id || !is_under_way,
            "operation %zu passes its fence, ahead of %zu", id, other.id);
  }
}

// Each peer has its reserve and its credit, which one message may overdraw. Short messages need no bytes.
void Judge::check_budget(Node& node) {
  const Params& params = node.engine().params();
  const Budget& budget = node.engine().budget();
  Amount& largest = largest_budgets_[node.index()];
  const Amount& total = budget.total();
  if (largest.messages > 0 && (total.messages > largest.messages || total.bytes > largest.bytes))
    count(Total::kGrownBudgets);
  largest = {std::max(largest.messages, total.messages), std::max(largest.bytes, total.bytes)};
  REQUIRE(std::cmp_less_equal(total.messages, params.most_unexpected_messages) &&
              std::cmp_less_equal(total.bytes, params.most_unexpected_bytes),
          "a budget of node %zu grows past its limit", node.index());
  const size_t peers = node.engine().peers().size();
  const auto bound = [&](int64_t amount, size_t reserve) {
    const auto most = static_cast<size_t>(amount);
    return most + most / 4 + peers * std::min(most, reserve);
  };
  const auto messages = static_cast<size_t>(budget.held().messages);
  REQUIRE(messages <= bound(largest.messages, params.reserve_messages), "node %zu holds %zu messages",
          node.index(), messages);
  const auto bytes = static_cast<size_t>(budget.held().bytes);
  REQUIRE(bytes <= bound(largest.bytes, params.reserve_bytes) + peers * kMostEager +
                       messages * Amount::kFreeLength,
          "node %zu holds %zu bytes", node.index(), bytes);
}

void Judge::check_victim_is_missed(Node& node) {
  const Session& peer = *node.session_with(plan_.victim);
  // The first is a successor.
  if (peer.state() < Session::State::kConnected || node.peer_of(peer).is_winding_down())
    saw_fate_clearly_[node.index()] = false;
  if (!peer.has_ended() || node.peer_of(peer).is_winding_down()) return;
  saw_fate_clearly_[node.index()] = false;
  if (plan_.fate == Fate::kClose) {
    REQUIRE(peer.cause().ok() || node.host().has_overslept, "node %zu takes a close for a death: %s",
            node.index(), peer.cause().text());
  } else if (plan_.fate == Fate::kExit) {
    REQUIRE(!peer.cause().ok(), "node %zu takes an exit for a close", node.index());
  } else if (can_dial_home_of(plan_.victim)) {
    REQUIRE(peer.cause().error() == FI_ECONNRESET && now() <= *fate_time_ + 2s,
            "node %zu is late to see a death: %s", node.index(), peer.cause().text());
  }
}

}  // namespace tether::sim
