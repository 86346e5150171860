// One stream of frames over one link after another: each lasting frame is kept until the peer acknowledges
// it.
#include "session/replay_log.hpp"

namespace tether {

using namespace std::chrono_literals;

// An ack that nobody demanded waits this long for a frame to ride on. It only frees the peer's memory.
constexpr Duration kAckDelay = 50ms;
// Closing does not wait for an idle peer, but one that is polling may yet ask for a damaged frame again.
constexpr Duration kAckPatience = 1s;
// Several demands for an ack are out before the log is full, so that a steady stream never waits.
constexpr size_t kAsksPerLog = 4;

// Frames that no program waits for, or whose operations have not completed at this end.
constexpr std::array kOfNoImport{FrameType::kAck,      FrameType::kCredit,    FrameType::kRts,
                                 FrameType::kStreamed, FrameType::kWriteRts,  FrameType::kRead,
                                 FrameType::kClosing,  FrameType::kWithdrawal};

bool ReplayLog::holds_news() const {
  return std::ranges::any_of(log_.frames(), [](const FrameQueue::Frame& frame) {
    const FrameType type = type_of(Bytes(frame.bytes).subspan(sizeof(SessionHeader)));
    // A streamed message completes with its last piece.
    if (type == FrameType::kPiece) return FrameKind{frame.kind} != FrameKind::kLeading;
    return std::ranges::count(kOfNoImport, type) == 0;
  });
}

void ReplayLog::resume(std::unique_ptr<Stream> below, uint64_t peer_accepted) {
  lay_over(std::move(below));
  limits_.largest_unlent =
      limits_.eager_max / 8;  // a shorter copy costs less than the acks that would spare it
  forget(peer_accepted - acknowledged_);
  on_link_ = 0;
  next_to_replay_ = log_.begin();
  announced_ = accepted_;  // by the hello
  heard_at_.reset();
  replay();
}

std::byte* ReplayLog::reserve(FrameKind kind, size_t head, size_t payload) {
  kind_ = kind;
  if (kind == FrameKind::kLast) {
    last_frame_.resize(head);
    return last_frame_.data();
  }
  const bool is_logged = kind < FrameKind::kTransient;
  const size_t own = kind != FrameKind::kBulk ? sizeof(SessionHeader) : 0;
  const bool has_room = takes_frames() && (!is_logged || log_.cost() < log_limit_);
  if (has_room && is_logged) log_.reserve(own + head + payload);
  std::byte* const room = has_room ? reserve_below(kind, own + head, payload) : nullptr;
  if (room == nullptr) {
    owes_writable_ = true;
    return nullptr;
  }
  head_ = {room, own + head};
  return room + own;
}

std::byte* ReplayLog::reserve_below(FrameKind kind, size_t head, size_t payload) {
  std::byte* const room = below().reserve(kind, head, payload);
  is_blocked_ = room == nullptr;
  return room;
}

// If the frame is not sent after all, the link is ending, and the next hello has the count.
void ReplayLog::stamp(std::byte* room, uint8_t flags) {
  copy_bytes(room, bytes_of(SessionHeader{.flags = flags, .accepted = static_cast<uint32_t>(accepted_)}));
  announced_ = accepted_;
}

Posted ReplayLog::commit(Iov payload, Loan loan) {
  switch (kind_) {
    case FrameKind::kTransient:
      stamp(head_.data(), 0);
      return below().commit(payload, kNoLoan);
    case FrameKind::kBulk:
      return below().commit(payload, loan);
    case FrameKind::kLast:
      state_ = State::kHoldsLastFrame;
      // The peer may find a frame damaged after its kernel has taken it. A session that rests should owe
      // nothing.
      if (limits_.is_checked || type_of({last_frame_.data(), last_frame_.size()}) == FrameType::kRest)
        loop_.at(now() + kAckPatience, stop_awaiting_ack_);
      replay();
      return Posted::kAccepted;
    default:
      return commit_logged(payload, loan);
  }
}

Posted ReplayLog::commit_logged(Iov payload, Loan loan) {
  const size_t cost = FrameQueue::cost_of(head_.size() + total_length(payload));
  const bool asks = unasked_ + cost >= log_limit_ / kAsksPerLog;
  stamp(head_.data(), SessionHeader::kLogged | (asks ? SessionHeader::kWantsAck : 0));
  log_.write_head(head_);
  if (const Posted posted = below().commit(payload, kNoLoan); posted != Posted::kAccepted) return posted;
  ++on_link_;
  unasked_ = asks ? 0 : unasked_ + cost;
  // While the frame is on its way.
  const auto kind = static_cast<uint8_t>(kind_);
  loan != kNoLoan ? log_.push_loan(bytes_in(payload.front()), kind) : log_.push_copy(payload, kind);
  return loan != kNoLoan ? Posted::kBorrowed : Posted::kAccepted;
}

void ReplayLog::recall(Loan loan) {
  log_.end_loans();
  below().recall(loan);
}

// For a frame that no caller waits on. Without memory the link ends, and the next one does better.
bool ReplayLog::send_own(FrameKind kind, uint8_t flags, Bytes head, Bytes payload) try {
  std::byte* const room = reserve_below(kind, sizeof(SessionHeader) + head.size(), payload.size());
  if (room == nullptr) return false;
  stamp(room, flags);
  copy_bytes(room + sizeof(SessionHeader), head);
  return below().commit(std::array{iovec_of(payload)}, kNoLoan) == Posted::kAccepted;
} catch (const std::bad_alloc&) {
  fail(Status(FI_ENOMEM));
  return false;
}

void ReplayLog::replay() {
  for (; is_replaying(); ++on_link_, ++next_to_replay_) {
    Bytes frame = next_to_replay_->bytes;
    const uint8_t flags = take<SessionHeader>(frame)->flags;
    if (!send_own(FrameKind::kLasting, flags, {}, frame)) return;
  }
  close_if_ready();
}

void ReplayLog::close_if_ready() {
  if (state_ != State::kHoldsLastFrame || is_replaying()) return;
  if (stop_awaiting_ack_.pending() && holds_news()) {
    // Without a demand, the ack would come only after kAckDelay.
    if (unasked_ > 0 && !is_blocked_ && send_own(FrameKind::kTransient, SessionHeader::kWantsAck, {}, {}))
      unasked_ = 0;
    return;
  }
  state_ = State::kClosing;
  send_own(FrameKind::kLast, 0, {last_frame_.data(), last_frame_.size()}, {});
}

void ReplayLog::forget(size_t frames) {
  acknowledged_ += frames;
  for (; frames > 0; --frames) log_.pop_front();
}

void ReplayLog::on_frame(Bytes frame) {
  const auto header = take<SessionHeader>(frame);
  if (!header) return fail(Status(EPROTO));
  const uint32_t newly_acknowledged = header->accepted - static_cast<uint32_t>(acknowledged_);
  if (newly_acknowledged > on_link_) return fail(Status(EPROTO));
  forget(newly_acknowledged);
  on_link_ -= newly_acknowledged;
  if ((header->flags & SessionHeader::kLogged) != 0) ++accepted_;
  schedule_ack((header->flags & SessionHeader::kWantsAck) != 0);
  if (!frame.empty()) above().on_frame(frame);
  if (newly_acknowledged > 0) state_ == State::kOpen ? offer_room() : close_if_ready();
}

// Every frame comes here, so that the clock is read only once in each delay.
void ReplayLog::schedule_ack(bool is_demanded) {
  if (!acknowledge_.pending()) loop_.at(heard_at_.emplace(now()) + kAckDelay, acknowledge_);
  if (!is_demanded) return;
  acknowledge_.cancel();
  loop_.soon(acknowledge_);
}

// If the link is full, on_writable() comes back to it.
void ReplayLog::acknowledge() {
  if (announced_ != accepted_ && !is_blocked_) send_own(FrameKind::kTransient, 0, {}, {});
}

void ReplayLog::on_writable() {
  is_blocked_ = false;
  acknowledge();
  if (!is_blocked_) replay();
  offer_room();
}

// A full log is no reason to keep quiet: what was refused may be a frame that is not logged.
void ReplayLog::offer_room() {
  if (takes_frames() && std::exchange(owes_writable_, false)) above().on_writable();
}

void ReplayLog::on_closed(const StreamEnd& end) {
  log_.end_loans();
  acknowledge_.cancel();
  stop_awaiting_ack_.cancel();
  state_ = State::kOpen;
  is_blocked_ = owes_writable_ = false;
  StreamLayer::on_closed(end);
}

}  // namespace tether
