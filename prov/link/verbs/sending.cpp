// The part of a verbs link that cuts frames into pieces, and posts work in order.
#include <endian.h>

#include "link/verbs/link.hpp"

namespace tether {
namespace {

constexpr uint32_t kSoftRoceVendor = 0xffffff;

}  // namespace

Posted VerbsLink::send(Bytes header, Iov payload) { return accept(PieceKind::kFrame, header, payload); }

// It is copied into a registered buffer, which is why it serves where the user's cannot be registered.
Posted VerbsLink::send_ref(uint64_t label, Bytes payload, Token /*token*/) {
  return accept(PieceKind::kBulk, bytes_of(label), std::array{iovec_of(payload)});
}

Posted VerbsLink::accept(PieceKind kind, Bytes header, Iov payload) {
  // Once anything is refused, so is everything, until the sink has had its turn.
  if (state_ != State::kOpen || owes_writable_ || !outgoing_.empty() || !has_room()) return refuse();
  if (unbound_.empty() && header.size() + total_length(payload) <= kLargestPiece) {
    post_piece(kind, header, payload, false, false);
  } else {
    outgoing_.push_back({kind, flatten({header}, payload)});
    pump();
  }
  return Posted::kAccepted;
}

Posted VerbsLink::refuse() {
  if (state_ > State::kOpen) return Posted::kDown;
  owes_writable_ = true;
  return Posted::kBusy;
}

// For the link's own pieces, which are never refused.
void VerbsLink::queue(PieceKind kind, Bytes bytes) {
  if (state_ != State::kOpen) return;
  outgoing_.push_back({kind, {bytes.begin(), bytes.end()}});
  pump();
}

// If not, on_room() follows.
bool VerbsLink::has_room() {
  if (!is_sending()) return false;
  if (pair_->has_room()) return true;
  pair_->queues().await_room(*this);
  return false;
}

// True when nothing waits any longer. A window is bound only ahead of a frame that has been accepted: if the
// frame with its key is refused, it is destroyed at once, and a bind that was under way would fail the link.
bool VerbsLink::pump() {
  while (!outgoing_.empty()) {
    if (!has_room()) return false;
    if (!unbound_.empty()) {
      // Soft-RoCE runs a bind again when it retransmits anything ahead of it. That fails, and the queue pair
      // may then fall silent for good.
      if (nic().facts().vendor_id == kSoftRoceVendor && !pair_->is_idle()) {
        if (!pair_->awaits_completion()) post_piece(PieceKind::kNothing, {}, {}, false, true);
        pair_->queues().await_room(*this);
        return false;
      }
      post(unbound_.front().bind_request(), {});
      unbound_.pop_front();
      continue;
    }
    Outgoing& next = outgoing_.front();
    const Bytes rest = Bytes(next.bytes).subspan(next.posted);
    const bool has_more = rest.size() > kLargestPiece;
    post_piece(next.kind, rest.first(std::min(rest.size(), kLargestPiece)), {}, has_more,
               next.is_last || is_verifying_);
    next.posted += kLargestPiece;
    if (!has_more) outgoing_.pop_front();
  }
  for (; !reads_.empty(); reads_.pop_front()) {
    if (!has_room()) return false;
    post_read(std::move(reads_.front()));
  }
  return true;
}

void VerbsLink::post(const ibv_send_wr& request, QueuePair::Work work) {
  has_sent_ = true;
  if (const Status status = pair_->post(request, std::move(work)); !status.ok()) end(status);
}

void VerbsLink::post_piece(PieceKind kind, Bytes header, Iov payload, bool has_more, bool is_signalled) {
  // An inline request is copied as it is posted, and leaves its buffer free.
  const size_t length = header.size() + total_length(payload);
  const bool is_inline = length <= pair_->largest_inline();
  const Queues& queues = pair_->queues();
  std::byte* const buffer = queues.send_buffers().at(queues.next_buffer());
  copy_bytes(buffer, header);
  gather(buffer + header.size(), payload);
  ibv_sge entry = queues.send_buffers().entry(queues.next_buffer(), length);

  ibv_send_wr request{};
  request.sg_list = &entry;
  request.num_sge = length > 0 ? 1 : 0;  // to some devices an entry of no bytes is one of 2 GiB
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.send_flags = is_inline && length > 0 ? IBV_SEND_INLINE : 0;
  const PieceHeader piece{kind, has_more, static_cast<uint32_t>(length),
                          ring_ ? ring_->take_consumed_lines() : 0};
  request.imm_data = htobe32(piece.encode());
  const bool is_data = kind == PieceKind::kFrame || kind == PieceKind::kBulk;
  if (is_data && peer_ring_ && peer_ring_->aim(request, length)) ++counts().ring_writes;
  // Closing must learn that a frame has arrived even if the bulk behind it never does.
  const bool follows_frame = std::exchange(last_was_frame_, kind == PieceKind::kFrame);
  post(request, {.buffer = is_inline ? std::nullopt : std::optional(queues.next_buffer()),
                 .must_arrive = kind == PieceKind::kFrame && !is_signalled,
                 .is_signalled = is_signalled || (follows_frame && kind == PieceKind::kBulk)});
}

}  // namespace tether
