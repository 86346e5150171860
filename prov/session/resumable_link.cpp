// One stream of frames over one link after another: each frame is kept until the peer has acknowledged it.
#include "session/resumable_link.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

// An ack that nobody demanded waits this long for a frame to ride on. It only frees the peer's memory.
constexpr Duration kAckDelay = 50ms;
// Closing does not wait for an idle peer, but one that is polling may yet ask for a damaged frame again.
constexpr Duration kAckPatience = 1s;
// Several demands for an ack are out before the log is full, so that a steady stream never waits.
constexpr size_t kAsksPerLog = 4;
// A lent frame that is acknowledged in time is never copied.
constexpr size_t kAsksPerLentLog = 16;

// Frames that no program waits for, or whose operations have not completed at this end.
constexpr std::array kOfNoImport{FrameType::kAck,        FrameType::kCredit, FrameType::kStart,
                                 FrameType::kWriteStart, FrameType::kRead,   FrameType::kClosing,
                                 FrameType::kWithdrawal};

}  // namespace

bool ResumableLink::holds_news() const {
  return std::ranges::any_of(log_.frames(), [](const FrameQueue::Frame& frame) {
    const FrameType type = type_of(Bytes(frame.bytes).subspan(sizeof(SessionHeader)));
    return std::ranges::count(kOfNoImport, type) == 0;
  });
}

void ResumableLink::resume(std::unique_ptr<Link> below, uint64_t peer_accepted) {
  lay_over(std::move(below));
  forget(peer_accepted - acknowledged_);
  on_link_ = 0;
  next_to_replay_ = log_.begin();
  announced_ = accepted_;  // by the hello
  replay();
}

Posted ResumableLink::send(Bytes header, Iov payload) {
  if (!is_replayed(type_of(header))) return send_unlogged(header, payload);
  const Posted posted = send_draft(header, payload, log_limit_ / kAsksPerLog);
  if (posted == Posted::kAccepted) log_.push_copy(payload);  // while the frame is on its way
  return posted;
}

Posted ResumableLink::lend(Bytes header, Bytes payload) {
  // In a dialogue, acks ride on the answers.
  const size_t asks = log_.has_loans() ? kAsksPerLentLog : kAsksPerLog;
  const Posted posted = send_draft(header, std::array{iovec_of(payload)}, log_limit_ / asks);
  if (posted != Posted::kAccepted) return posted;
  log_.push_loan(payload);
  return Posted::kBorrowed;
}

Posted ResumableLink::send_unlogged(Bytes header, Iov payload) {
  if (!takes_frames()) return refuse();
  const Posted posted = transmit(flatten({bytes_of(stamp(0)), header}, {}), payload);
  return posted == Posted::kBusy ? refuse() : posted;
}

// If it is accepted, the log's draft must be pushed. It demands an ack once `ask_after` has gone without.
Posted ResumableLink::send_draft(Bytes header, Iov payload, size_t ask_after) {
  if (!takes_frames() || is_full()) return refuse();
  const size_t length = total_length(payload);
  const size_t cost = FrameQueue::cost_of(sizeof(SessionHeader) + header.size() + length);
  const bool asks = unasked_ + cost >= ask_after;
  const uint8_t flags = SessionHeader::kLogged | (asks ? SessionHeader::kWantsAck : 0);
  const Posted posted = transmit(log_.draft({bytes_of(stamp(flags)), header}, length), payload);
  if (posted != Posted::kAccepted) return posted == Posted::kBusy ? refuse() : posted;
  ++on_link_;
  unasked_ = asks ? 0 : unasked_ + cost;
  return posted;
}

Posted ResumableLink::send_ref(uint64_t label, Bytes payload, Token token) {
  if (!takes_frames()) return refuse();
  const Posted posted = below().send_ref(label, payload, token);
  is_blocked_ = posted == Posted::kBusy;
  return is_blocked_ ? refuse() : posted;
}

Posted ResumableLink::refuse() {
  if (is_closing_) return Posted::kDown;
  owes_writable_ = true;
  return Posted::kBusy;
}

// `headers` start with a SessionHeader that is up to date.
Posted ResumableLink::transmit(Bytes headers, Iov payload) {
  const Posted posted = below().send(headers, payload);
  if (posted == Posted::kAccepted) announced_ = accepted_;
  is_blocked_ = posted == Posted::kBusy;
  return posted;
}

// For a frame that no caller waits on. Without memory the link ends, and the next one does better.
bool ResumableLink::transmit_own(Bytes frame) try {
  return transmit(frame) == Posted::kAccepted;
} catch (const std::bad_alloc&) {
  fail(Status(FI_ENOMEM));
  return false;
}

void ResumableLink::replay() {
  for (; is_replaying(); ++on_link_, ++next_to_replay_) {
    std::vector<std::byte>& frame = next_to_replay_->bytes;
    copy_bytes(frame.data(), bytes_of(stamp(std::to_integer<uint8_t>(frame[0]))));
    if (!transmit_own(frame)) return;
  }
  close_if_ready();
}

void ResumableLink::close_if_ready() {
  if (last_frame_.empty() || is_replaying() || (stop_awaiting_ack_.pending() && holds_news())) return;
  try {
    below().close(flatten({bytes_of(stamp(0)), std::exchange(last_frame_, {})}, {}));
  } catch (const std::bad_alloc&) {
    fail(Status(FI_ENOMEM));
  }
}

void ResumableLink::close(Bytes last_frame) {
  last_frame_.assign(last_frame.begin(), last_frame.end());
  is_closing_ = true;
  if (is_checked_) loop_.at(now() + kAckPatience, stop_awaiting_ack_);
  replay();
}

void ResumableLink::forget(size_t frames) {
  acknowledged_ += frames;
  for (; frames > 0; --frames) log_.pop_front();
}

void ResumableLink::on_frame(Bytes frame) {
  const auto header = take<SessionHeader>(frame);
  if (!header) return fail(Status(EPROTO));
  const uint32_t newly_acknowledged = header->accepted - static_cast<uint32_t>(acknowledged_);
  if (newly_acknowledged > on_link_) return fail(Status(EPROTO));
  forget(newly_acknowledged);
  on_link_ -= newly_acknowledged;
  if ((header->flags & SessionHeader::kLogged) != 0) {
    ++accepted_;
    schedule_ack((header->flags & SessionHeader::kWantsAck) != 0);
  }
  if (!frame.empty()) above().on_frame(frame);
  if (newly_acknowledged > 0) is_closing_ ? close_if_ready() : offer_room();
}

void ResumableLink::schedule_ack(bool is_demanded) {
  if (is_demanded) {
    acknowledge_.cancel();
    loop_.soon(acknowledge_);
  } else if (!acknowledge_.pending()) {
    loop_.at(now() + kAckDelay, acknowledge_);
  }
}

// If the link is full, on_writable() comes back to it.
void ResumableLink::acknowledge() {
  if (announced_ != accepted_ && !is_blocked_) transmit_own(bytes_of(stamp(0)));
}

void ResumableLink::on_writable() {
  is_blocked_ = false;
  acknowledge();
  if (!is_blocked_) replay();
  offer_room();
}

// A full log is no reason to keep quiet: what was refused may be a frame that is not logged.
void ResumableLink::offer_room() {
  if (takes_frames() && std::exchange(owes_writable_, false)) above().on_writable();
}

void ResumableLink::on_closed(Status status) {
  log_.end_loans();
  acknowledge_.cancel();
  stop_awaiting_ack_.cancel();
  last_frame_.clear();
  is_blocked_ = owes_writable_ = is_closing_ = false;
  LinkLayer::on_closed(status);
}

}  // namespace tether
