// Judges each completion as it comes.
#include "test/sim/judge.hpp"

#include "test/sim/report.hpp"

namespace tether::sim {
namespace {

void give_back(Buffer& buffer) { REQUIRE(buffer.poison(), "a byte outside a buffer is written"); }

}  // namespace

bool Judge::is_severed(size_t node, size_t other) const {
  if (is_closed(node) || is_closed(other)) return true;
  if (!has_fate_struck() || (node != plan_.victim && other != plan_.victim)) return false;
  return node != other || plan_.fate != Fate::kOutage;
}

// If not, the end of its process looks like an outage.
bool Judge::can_dial_home_of(size_t node) const {
  return !plan_.nodes[node].is_behind_nat && !plan_.is_client(node) && !net_.weather().has_closed_a_path();
}

void Judge::on_fate(std::span<const std::unique_ptr<Node>> nodes) {
  fate_time_ = now();
  const auto is_connected = [](const Peer* peer) { return peer != nullptr && peer->link() != nullptr; };
  // A link that one side has given up on, or a dial that is still out, may yet take the place of this one.
  for (size_t node = 0; node < plan_.sites && net_.weather().is_calm(); ++node) {
    const Peer* const there = nodes[node]->session_with(plan_.victim);
    const Peer* const back = nodes[plan_.victim]->session_with(node);
    saw_fate_clearly_[node] =
        node != plan_.victim && is_connected(there) && is_connected(back) && there->epoch() == back->epoch();
  }
}

void Judge::on_close(Node& node) {
  closes_since_[node.index()] = latest_event_ = now();
  saw_fate_clearly_[node.index()] = false;
  const auto is_sound = [](const auto& session) {
    return session->link() != nullptr || session->has_ended();
  };
  closes_in_calm_[node.index()] = plan_.fate == Fate::kClose && net_.weather().is_calm() &&
                                  can_dial_home_of(plan_.victim) && can_dial_home_of(plan_.follower()) &&
                                  std::ranges::all_of(node.engine().switchboard().sessions(), is_sound);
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
  for (CompletionQueue& queue = node.completions(); !queue.empty(); queue.pop()) {
    const Completion& completion = queue.front();
    latest_event_ = now();
    REQUIRE(!is_closed(node.index()), "node %zu has a completion while it closes", node.index());
    REQUIRE(completion.error == 0 || completion.error == FI_ETRUNC || completion.error == FI_ECANCELED ||
                completion.peer != nullptr,
            "an error names no peer");
    if (completion.context == nullptr) {
      on_arrival(node, load_.operations.at(completion.data), 0);
    } else if ((completion.flags & FI_RECV) != 0) {
      on_receive(node, *static_cast<Receive*>(completion.context), completion);
    } else {
      on_completion(node, *static_cast<Operation*>(completion.context), completion.error);
    }
  }
  check_budget(node);
  node.engine().resources().sends.for_each([](const Send& send) {
    if (send.stage == Send::kParked &&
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
  const Peer& peer = *node.session_with(other);
  if (error == FI_ESHUTDOWN) {
    REQUIRE(is_closed(other), "an operation of node %zu fails as if node %zu had closed", node.index(),
            other);
  } else if (peer.has_ended()) {
    REQUIRE(error == peer.cause().error(),
            "an operation of node %zu fails with '%s', and its session with '%s'", node.index(),
            fi_strerror(error), peer.cause().text());
  } else {
    // A bare address is called again after its peer has ended, and nobody may be there.
    const bool has_no_successor = plan_.has_bare_addresses && error == FI_ECONNRESET;
    REQUIRE(peer.state() <= Session::State::kDialling && (has_no_successor || now() >= kDawn + kTimeout),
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

void Judge::on_receive(Node& node, Receive& receive, const Completion& completion) {
  const int error = completion.error;
  REQUIRE(!std::exchange(receive.is_complete, true), "a receive of node %zu completes twice", node.index());
  if ((completion.flags & FI_REMOTE_CQ_DATA) == 0) {
    TRACE("node %zu ends a receive: %s", node.index(), fi_strerror(error));
    REQUIRE(receive.buffer.is_blank_from(0), "a receive that took no message is written to");
    if (!receive.is_cancelled || error != FI_ECANCELED) {
      REQUIRE(receive.source && error != 0 && error != FI_ESHUTDOWN,
              "a receive of node %zu does not stay posted: %s", node.index(), fi_strerror(error));
      check_error(node, *receive.source, error);
    }
    return give_back(receive.buffer);
  }

  Operation& message = load_.operations.at(completion.data);
  const size_t id = message.id;
  REQUIRE(message.kind == Operation::kMessage && message.is_tagged == receive.is_tagged &&
              completion.tag == message.tag && receive.tag.value_or(message.tag) == message.tag &&
              receive.source.value_or(message.from) == message.from,
          "message %zu meets a receive that does not match it", id);
  receive.message = &message;
  const bool is_delivered = error == 0 || error == FI_ETRUNC;
  on_arrival(node, message, is_delivered ? 0 : error);
  const size_t length = std::min(message.length, receive.buffer.length());
  if (is_delivered) {
    REQUIRE(completion.length == length && completion.overflow == message.length - length &&
                (error == FI_ETRUNC) == (length < message.length),
            "message %zu has a wrong length", id);
    REQUIRE(receive.buffer.starts_with(id, length), "message %zu has wrong bytes", id);
    if (error == FI_ETRUNC) count(Total::kTruncations);
  } else {
    check_error(node, message.from, error);
  }
  REQUIRE(receive.buffer.is_blank_from(length), "message %zu is written past its end", id);
  give_back(receive.buffer);
}

void Judge::on_arrival(const Node& node, Operation& operation, int error) {
  const size_t id = operation.id;
  TRACE("node %zu has %zu: %s", node.index(), id, fi_strerror(error));
  REQUIRE(operation.is_posted && operation.to == node.index(), "operation %zu arrives at a wrong node", id);
  REQUIRE(!operation.arrival, "operation %zu arrives twice", id);
  operation.arrival = error;
  if (error != 0) return;
  if (is_closed(operation.from)) count(Total::kArrivedAfterClose);
  if (operation.kind == Operation::kWrite) {
    REQUIRE(operation.remote.starts_with(id, operation.length), "write %zu has wrong bytes", id);
    give_back(operation.remote);
  }
  for (const Operation& other : load_.operations) {
    if (!other.shares_path_with(operation) || !other.is_posted) continue;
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
void Judge::check_budget(Node& node) const {
  const Params& params = node.engine().resources().params;
  const Amount& held = node.engine().resources().budget.held();
  const size_t peers = node.engine().switchboard().sessions().size();
  const auto bound = [&](size_t budget, size_t reserve) {
    return budget + budget / 4 + peers * std::min(budget, reserve);
  };
  const auto messages = static_cast<size_t>(held.messages);
  REQUIRE(messages <= bound(params.unexpected_messages, 256), "node %zu holds %zu messages", node.index(),
          messages);
  const auto bytes = static_cast<size_t>(held.bytes);
  REQUIRE(bytes <=
              bound(params.unexpected_bytes, 128 << 10) + peers * kMostEager + messages * Amount::kFreeLength,
          "node %zu holds %zu bytes", node.index(), bytes);
}

void Judge::check_victim_is_missed(Node& node) {
  const Peer& peer = *node.session_with(plan_.victim);
  if (peer.state() < Session::State::kConnected)
    saw_fate_clearly_[node.index()] = false;  // it is a successor
  if (!peer.has_ended()) return;
  saw_fate_clearly_[node.index()] = false;
  if (plan_.fate == Fate::kClose) {
    REQUIRE(peer.cause().ok(), "node %zu takes a close for a death: %s", node.index(), peer.cause().text());
  } else if (plan_.fate == Fate::kOutage) {
    // A link that carried nothing through has not stopped the deadline of the outage before it.
    REQUIRE(now() >= *fate_time_ + kTimeout || peer.reconnects() > 0, "node %zu gives up before the timeout",
            node.index());
  } else if (can_dial_home_of(plan_.victim)) {
    REQUIRE(peer.cause().error() == FI_ECONNRESET && now() <= *fate_time_ + 2s,
            "node %zu is late to see a death: %s", node.index(), peer.cause().text());
  }
}

}  // namespace tether::sim
