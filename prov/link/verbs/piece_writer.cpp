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

void PieceWriter::write(PieceKind kind, Bytes header, Iov payload) {
  if (unbound_.empty() && header.size() + total_length(payload) <= kLargestPiece)
    return post_piece(kind, header, payload, false, false);
  outgoing_.push_back({kind, flatten({header}, payload)});
  flush();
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

void PieceWriter::return_lines(uint32_t lines) {
  lines_to_return_ = std::min(lines_to_return_ + lines, kInboxRingLines);
  if (lines_to_return_ >= kInboxRingLines / 2 && outgoing_.empty()) queue(PieceKind::kNothing, {});
}

// A window is bound only ahead of a frame that has been accepted: if the frame with its key is refused, it is
// destroyed at once, and a bind that was under way would fail the link.
bool PieceWriter::flush() {
  while (!outgoing_.empty()) {
    if (!has_room()) return false;
    if (!unbound_.empty()) {
      if (!bind_next_window()) return false;
      continue;
    }
    Outgoing& next = outgoing_.front();
    const Bytes rest = Bytes(next.bytes).subspan(next.posted);
    const bool has_more = rest.size() > kLargestPiece;
    post_piece(next.kind, rest.first(std::min(rest.size(), kLargestPiece)), {}, has_more, next.is_signalled);
    next.posted += kLargestPiece;
    if (!has_more) outgoing_.pop_front();
  }
  return true;
}

// Soft-RoCE runs a bind again when it retransmits anything ahead of it. That fails, and the queue pair may
// then fall silent for good. So there a bind waits until nothing is ahead.
bool PieceWriter::bind_next_window() {
  if (pair_.nic().facts().vendor_id == kSoftRoceVendor && !pair_.is_idle()) {
    if (!pair_.awaits_completion()) post_empty_piece();
    pair_.queues().await_room(link_);
    return false;
  }
  post(unbound_.front().bind_request(), {});
  unbound_.pop_front();
  return true;
}

void PieceWriter::post(const ibv_send_wr& request, QueuePair::Work work) {
  has_posted_ = true;
  if (const Status status = pair_.post(request, std::move(work)); !status.ok()) link_.on_fault(status);
}

void PieceWriter::post_piece(PieceKind kind, Bytes header, Iov payload, bool has_more, bool is_signalled) {
  // An inline request is copied as it is posted, and leaves its buffer free.
  const size_t length = header.size() + total_length(payload);
  const bool is_inline = length <= pair_.largest_inline();
  const Queues& queues = pair_.queues();
  std::byte* const buffer = queues.send_buffers().at(queues.next_buffer());
  copy_bytes(buffer, header);
  gather(buffer + header.size(), payload);
  ibv_sge entry = queues.send_buffers().entry(queues.next_buffer(), length);

  ibv_send_wr request{};
  request.sg_list = &entry;
  request.num_sge = length > 0 ? 1 : 0;  // to some devices an entry of no bytes is one of 2 GiB
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.send_flags = is_inline && length > 0 ? IBV_SEND_INLINE : 0;
  const PieceHeader piece{kind, has_more, static_cast<uint32_t>(length), std::exchange(lines_to_return_, 0)};
  request.imm_data = htobe32(piece.encode());
  const bool is_data = kind == PieceKind::kFrame || kind == PieceKind::kBulk;
  if (is_data && peer_ring_ && peer_ring_->aim(request, length)) ++pair_.counts().ring_writes;
  // Closing must learn that a frame has arrived even if the bulk behind it never does.
  const bool follows_frame = std::exchange(latest_kind_, kind) == PieceKind::kFrame;
  post(request, {.buffer = is_inline ? std::nullopt : std::optional(queues.next_buffer()),
                 .must_arrive = kind == PieceKind::kFrame && !is_signalled,
                 .is_signalled = is_signalled || (follows_frame && kind == PieceKind::kBulk)});
}

}  // namespace tether
