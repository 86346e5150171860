// Judges the entries of receives: plain ones, multi-receive buffers, peeks, claims and discards.
#include "test/sim/judge.hpp"

namespace tether::sim {

void Judge::on_posted(Receive& receive) {
  receive.is_posted = true;
  receive.number = ++posted_receives_;
  latest_event_ = now();
}

Operation& Judge::message_for(const Receive& receive, const Completion& completion) {
  Operation& message = load_.operations.at(completion.data);
  REQUIRE(receive.accepts(message) && completion.tag == message.tag &&
              plan_.share_entry(receive.source.value_or(message.from), message.from),
          "message %zu meets a receive that does not match it", message.id);
  REQUIRE(receive.peeked == nullptr || receive.peeked == &message,
          "message %zu comes in place of the one that a peek found", message.id);
  REQUIRE(message.taken_by == nullptr || message.taken_by == &receive, "message %zu is taken twice",
          message.id);
  return message;
}

void Judge::on_peek(Node& node, Receive& receive, const Completion& completion) {
  if (completion.error == FI_ENOMSG && receive.peeked == nullptr) return;
  Operation& message = message_for(receive, completion);
  TRACE("node %zu peeks at %zu: probe %d", node.index(), message.id, receive.probe);
  REQUIRE(
      completion.error == 0 && completion.length == message.length && message.is_posted && !message.arrival,
      "a peek misreports message %zu", message.id);
  const bool is_discarded = receive.probe == Receive::kDiscard || (completion.flags & FI_CLAIM) != 0;
  count(is_discarded ? Total::kDiscards : receive.probe == Receive::kPost ? Total::kPeeks : Total::kClaims);
  if (receive.probe == Receive::kPost) {
    receive.peeked = &message;
    return;
  }
  if (std::exchange(receive.peeked, &message) == nullptr) on_posted(receive);
  message.taken_by = &receive;
  if (!is_discarded) return;
  receive.is_complete = true;
  on_arrival(node, message, 0);
  REQUIRE(receive.buffer.is_blank_from(0), "discarded message %zu is written", message.id);
  give_back(receive.buffer);
}

void Judge::on_receive(Node& node, Receive& receive, const Completion& completion) {
  REQUIRE(receive.is_posted && !receive.is_complete,
          "a receive of node %zu completes twice, or after it was refused", node.index());
  const bool has_message = (completion.flags & FI_REMOTE_CQ_DATA) != 0;
  const bool is_source_lost = receive.source && witness_.has_said_loss(node.index(), *receive.source);
  if (!has_message && completion.error == FI_ENOMEM && !is_source_lost && receive.multi_minimum &&
      node.host().failed_allocations > 0) {
    // A buffer that there was no memory to pack may be posted again.
    receive.is_posted = receive.messages > 0;
    if (!receive.is_posted) return;
  } else {
    has_message ? on_message(node, receive, completion) : on_no_message(node, receive, completion.error);
  }
  if (receive.multi_minimum && (completion.flags & FI_MULTI_RECV) == 0) return;
  receive.is_complete = true;
  REQUIRE(receive.buffer.is_blank_from(receive.filled), "a receive of node %zu is written past its messages",
          node.index());
  give_back(receive.buffer);
}

void Judge::on_no_message(Node& node, Receive& receive, int error) {
  TRACE("node %zu ends a receive: %s", node.index(), fi_strerror(error));
  REQUIRE(receive.peeked == nullptr, "a receive of node %zu misses the message that its peek found",
          node.index());
  // A multi-receive buffer is released when the next message does not fit.
  if ((error == 0 && receive.messages > 0) || (error == FI_ECANCELED && receive.is_cancelled)) return;
  REQUIRE(receive.source && error != 0 && error != FI_ESHUTDOWN,
          "a receive of node %zu does not stay posted: %s", node.index(), fi_strerror(error));
  check_error(node, *receive.source, error);
}

void Judge::on_message(Node& node, Receive& receive, const Completion& completion) {
  Operation& message = message_for(receive, completion);
  const size_t id = message.id;
  const int error = completion.error;
  const bool is_delivered = error == 0 || error == FI_ETRUNC;
  on_arrival(node, message, is_delivered ? 0 : error);
  const size_t length = std::min(message.length, receive.buffer.length());
  if (receive.multi_minimum) {
    count(Total::kPackedMessages);
    message.offset = address_of(completion.buffer) - address_of(receive.buffer.iov().front().iov_base);
    REQUIRE(fits(message.offset, length, receive.buffer.length()), "message %zu lies outside its buffer", id);
    for (const Operation& other : load_.operations) {
      REQUIRE(other.taken_by != &receive || other.offset >= message.offset + length ||
                  message.offset >= other.offset + std::min(other.length, receive.buffer.length()),
              "message %zu overlaps %zu", id, other.id);
    }
  }
  message.taken_by = &receive;
  ++receive.messages;
  receive.filled = std::max(receive.filled, message.offset + length);
  if (!is_delivered) return check_error(node, message.from, error);
  REQUIRE(completion.length == length && completion.overflow == message.length - length &&
              (error == FI_ETRUNC) == (length < message.length),
          "message %zu has a wrong length", id);
  REQUIRE(receive.multi_minimum ? receive.buffer.holds_at(message.offset, id, length)
                                : receive.buffer.starts_with(id, length),
          "message %zu has wrong bytes", id);
  if (error == FI_ETRUNC) count(Total::kTruncations);
}

// Of two messages from one sender that a receive accepts, it does not take the later and leave the earlier.
void Judge::check_order(size_t node) const {
  const auto place_of = [](const Operation& message) {
    return std::pair(message.taken_by->number, message.offset);
  };
  for (const Operation& later : load_.operations) {
    if (later.to != node || later.taken_by == nullptr) continue;
    for (const Operation& earlier : std::span(load_.operations).first(later.id)) {
      if (earlier.taken_by == nullptr || !earlier.shares_path_with(later) ||
          !later.taken_by->accepts(earlier))
        continue;
      REQUIRE(place_of(earlier) <= place_of(later), "message %zu passes %zu", later.id, earlier.id);
    }
  }
}

}  // namespace tether::sim
