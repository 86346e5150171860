// Cuts a verbs link's frames into pieces, and posts all of its work in order.
#include "link/verbs/piece_writer.hpp"

#include <endian.h>

namespace tether {

constexpr uint32_t kSoftRoceVendor = 0xffffff;

// The last frame is signalled, and does not count.
bool PieceWriter::holds_frames() const {
  return pair_.works_that_must_arrive() > 0 || std::ranges::any_of(outgoing_, [](const Outgoing& next) {
           return next.kind == PieceKind::kFrame && !next.is_signalled;
         });
}

bool PieceWriter::has_room() {
  if (state_ != State::kOpen && state_ != State::kFlushing) return false;
  if (pair_.has_room()) return true;
  pair_.queues().await_room(link_);
  return false;
}

// The payload goes straight into the send buffers, and only what has to wait is copied aside.
void PieceWriter::write(PieceKind kind, size_t head, Iov payload) {
  std::byte* const first_piece = next_piece();
  const size_t length = total_length(payload);
  size_t taken = 0;
  for (; may_post(kind); head = 0) {
    const MutableBytes room(next_piece() + head, std::min(length - taken, kLargestPiece - head));
    gather(room, payload, taken);
    taken += room.size();
    post_piece(kind, head + room.size(), taken < length, false);
    if (taken == length) return;
  }
  try {
    std::vector<std::byte> rest(head + length - taken);
    copy_bytes(rest.data(), {first_piece, head});
    gather(MutableBytes(rest).subspan(head), payload, taken);
    outgoing_.push_back({kind, std::move(rest)});
  } catch (const std::bad_alloc&) {
    if (taken > 0) link_.on_fault(Status(FI_ENOMEM));  // no frame may follow a part of one
    throw;
  }
}

void PieceWriter::queue(PieceKind kind, Bytes bytes, bool is_signalled) {
  if (!is_open()) return;
  outgoing_.push_back({kind, {bytes.begin(), bytes.end()}, is_signalled});
  flush();
}

void PieceWriter::queue_last(Bytes frame) {
  outgoing_.push_back(
      {frame.empty() ? PieceKind::kNothing : PieceKind::kFrame, {frame.begin(), frame.end()}, true});
}

// It passes the backlog, which may be waiting for the peer to do the same.
void PieceWriter::return_what_is_due() {
  while (is_open() && (account_.is_due() || lines_to_return_ >= kInboxRingLines / 2) && has_room())
    post_piece(PieceKind::kNothing, 0, false, false);
}

void PieceWriter::on_tick() {
  balance_.on_tick();
  if (is_open() && balance_.has_idle_credit() && has_room()) post_piece(PieceKind::kYield, 0, false, true);
}

void PieceWriter::flush() {
  awaits_empty_queue_ = false;
  return_what_is_due();
  while (is_open() && windows_.has_spent() && may_touch_window()) {
    const auto [request, window] = windows_.next_invalidation();
    post(request, {.invalidated = window, .is_signalled = true});
  }
  while (!outgoing_.empty() && may_post(outgoing_.front().kind)) {
    Outgoing& next = outgoing_.front();
    const Bytes rest = Bytes(next.bytes).subspan(next.posted);
    const Bytes piece = rest.first(std::min(rest.size(), kLargestPiece));
    copy_bytes(next_piece(), piece);
    post_piece(next.kind, piece.size(), piece.size() < rest.size(), next.is_signalled);
    next.posted += piece.size();
    if (piece.size() == rest.size()) outgoing_.pop_front();
  }
}

// A window is bound only ahead of a frame that has been accepted, so one whose frame is refused serves again
// at no cost. A link that is closing waits for no credit.
bool PieceWriter::may_post(PieceKind kind) {
  while (windows_.has_unbound()) {
    if (!may_touch_window()) return false;
    const ibv_send_wr bind = windows_.next_bind();
    post(bind, {});
    Windows::on_posted(bind);
  }
  return (!is_data(kind) || balance_.allows_data() || state_ == State::kFlushing) && has_room();
}

// Soft-RoCE runs a bind or an invalidation again when it retransmits anything ahead of it. That fails, and
// the queue pair may then fall silent for good. So there they wait until nothing is ahead.
bool PieceWriter::may_touch_window() {
  if (!has_room()) return false;
  if (pair_.nic().facts().vendor_id != kSoftRoceVendor || pair_.is_idle()) return true;
  if (!pair_.awaits_completion()) post_empty_piece();
  awaits_empty_queue_ = true;
  pair_.queues().await_room(link_);
  return false;
}

void PieceWriter::post(const ibv_send_wr& request, QueuePair::Work work) {
  has_posted_ = true;
  QueueMember* const hoarder = work.is_signalled ? nullptr : pair_.queues().take_turn(link_);
  if (hoarder != nullptr) work.is_signalled = true;
  if (const Status status = pair_.post(request, std::move(work)); !status.ok()) link_.on_fault(status);
  if (hoarder != nullptr) hoarder->signal();
}

// Its bytes are in the next buffer. An inline request is copied as it is posted, and leaves that free.
void PieceWriter::post_piece(PieceKind kind, size_t length, bool has_more, bool is_signalled) {
  const bool is_inline = length <= pair_.largest_inline();
  const Queues& queues = pair_.queues();
  ibv_sge entry = queues.send_buffers().entry(queues.next_buffer(), length);
  const auto lines = static_cast<uint32_t>(align_down(lines_to_return_, kReturnedLinesUnit));
  lines_to_return_ -= lines;
  const PieceHeader piece{kind, has_more, static_cast<uint32_t>(length), lines,
                          kind == PieceKind::kYield ? balance_.yield() : account_.take()};

  ibv_send_wr request{};
  request.sg_list = &entry;
  request.num_sge = length > 0 ? 1 : 0;  // to some devices an entry of no bytes is one of 2 GiB
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.send_flags = is_inline && length > 0 ? IBV_SEND_INLINE : 0;
  request.imm_data = htobe32(piece.encode());
  if (is_data(kind)) {
    balance_.spend();
    if (peer_ring_ && peer_ring_->aim(request, length)) ++pair_.counts().ring_writes;
  }
  // Closing must learn that a frame has arrived even if the bulk behind it never does.
  const bool follows_frame = is_data(kind) && std::exchange(latest_kind_, kind) == PieceKind::kFrame;
  post(request, {.buffer = is_inline ? std::nullopt : std::optional(queues.next_buffer()),
                 .must_arrive = kind == PieceKind::kFrame && !is_signalled,
                 .is_signalled = is_signalled || (follows_frame && kind == PieceKind::kBulk)});
}

}  // namespace tether
