// The part of a verbs link that takes pieces in, and gives a busy peer an inbox ring.
#include <endian.h>

#include "base/log.hpp"
#include "link/verbs/link.hpp"

namespace tether {
namespace {

// Pieces within one tick.
constexpr uint32_t kBusyPieces = 64;
constexpr uint32_t kSlackPieces = 8;
constexpr uint32_t kSlackTicksBeforeRetiring = 4;
// Of our own pieces; a peer that keeps asking for them and takes none is broken.
constexpr size_t kMostOutgoing = 64;

}  // namespace

void VerbsLink::on_received(const ibv_wc& completion, Bytes buffer) {
  if (completion.status != IBV_WC_SUCCESS) return end(Status(FI_EREMOTEIO));
  if (!is_delivering_) return;
  if (state_ == State::kListening) {
    state_ = outgoing_.empty() ? State::kOpen : State::kClosing;
    waiting_ticks_ = 0;
    kept_until_heard_.reset();
    on_room();
  }
  // After a piece that was not handled, no later one may be.
  Status status(FI_ENOMEM);
  try {
    status = take_piece(completion, buffer) ? Status() : Status(EPROTO);
  } catch (const std::bad_alloc&) {
    warn_if_exhausted(status, "take a frame");
  }
  if (status.ok()) return;
  is_delivering_ = false;
  end(status);
}

bool VerbsLink::take_piece(const ibv_wc& completion, Bytes buffer) {
  const PieceHeader header = PieceHeader::decode(be32toh(completion.imm_data));
  const bool is_in_ring = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  const bool is_sound =
      (completion.wc_flags & IBV_WC_WITH_IMM) != 0 && header.length <= kLargestPiece &&
      (is_in_ring ? ring_ && header.kind <= PieceKind::kBulk : completion.byte_len == header.length) &&
      (!peer_ring_ || peer_ring_->take_back(header.returned_lines));
  if (!is_sound || !on_piece(header, is_in_ring ? ring_->next(header.length) : buffer.first(header.length)))
    return false;
  if (is_in_ring) {
    ring_->consume(header.length);
    if (ring_->owes_many_lines() && outgoing_.empty()) queue(PieceKind::kNothing, {});
  }
  if (header.kind != PieceKind::kNothing && ++pieces_received_ == kBusyPieces) offer_ring();
  return true;
}

bool VerbsLink::on_piece(const PieceHeader& header, Bytes bytes) {
  if (header.kind == PieceKind::kNothing) return true;
  // Whoever sends more than the hellos has admitted us.
  has_admitted_us_ = is_admitted_;
  if (header.kind == PieceKind::kFrame) return on_frame_piece(bytes, header.has_more);
  if (!is_admitted_ || outgoing_.size() > kMostOutgoing) return false;
  switch (header.kind) {
    case PieceKind::kBulk: {
      const auto label = take<uint64_t>(bytes);
      if (!label || bytes.empty()) return false;
      sink_->land(*label, bytes);
      return true;
    }
    case PieceKind::kRingOffer: {
      const auto offer = take<RingOffer>(bytes);
      if (offer) peer_ring_.emplace(*offer);
      return offer.has_value();
    }
    case PieceKind::kRingRetire:
      peer_ring_.reset();
      queue(PieceKind::kRingRetired, {});
      return true;
    case PieceKind::kRingRetired:
      drop_ring();
      return true;
    default:
      return false;
  }
}

bool VerbsLink::on_frame_piece(Bytes bytes, bool has_more) {
  if (bytes.empty() || incoming_.size() + bytes.size() > kLargestFrame) return false;
  if (incoming_.empty() && !has_more) {
    sink_->on_frame(bytes);
    return true;
  }
  incoming_.insert(incoming_.end(), bytes.begin(), bytes.end());
  if (!has_more) sink_->on_frame(std::exchange(incoming_, {}));
  return true;
}

void VerbsLink::offer_ring() {
  if (ring_ || !may_offer_ring_ || !is_admitted_ || state_ != State::kOpen || nic().quota().rings == 0)
    return;
  auto ring = std::make_unique<InboxRing>();
  may_offer_ring_ = ring->open(nic().registrar()).ok();
  if (!may_offer_ring_) return;
  ring_ = std::move(ring);
  --nic().quota().rings;
  slack_ticks_ = 0;
  if (ring_->window().needs_binding()) unbound_.push_back(ring_->window());
  queue(PieceKind::kRingOffer, bytes_of(ring_->offer()));
}

void VerbsLink::review_ring(uint32_t pieces) {
  if (!ring_) return;
  const bool is_retiring = slack_ticks_ >= kSlackTicksBeforeRetiring;
  if (is_retiring) return;
  slack_ticks_ = pieces < kSlackPieces ? slack_ticks_ + 1 : 0;
  if (slack_ticks_ == kSlackTicksBeforeRetiring) queue(PieceKind::kRingRetire, {});
}

void VerbsLink::drop_ring() {
  if (std::exchange(ring_, nullptr)) ++nic().quota().rings;
}

}  // namespace tether
