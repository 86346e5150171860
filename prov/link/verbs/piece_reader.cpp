// Puts the pieces that a verbs link receives together, and gives a busy peer an inbox ring.
#include "link/verbs/piece_reader.hpp"

#include <endian.h>

namespace tether {

// Pieces within one tick.
constexpr uint32_t kBusyPieces = 64;
constexpr uint32_t kSlackPieces = 8;
constexpr uint32_t kSlackTicksBeforeRetiring = 4;
// Of our own pieces; a peer that keeps asking for them and takes none is broken.
constexpr size_t kMostOutgoing = 64;

bool PieceReader::take_piece(const ibv_wc& completion, Bytes buffer, FrameSink& sink) {
  const PieceHeader header = PieceHeader::decode(be32toh(completion.imm_data));
  const bool is_in_ring = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  const bool is_sound = (completion.wc_flags & IBV_WC_WITH_IMM) != 0 && header.length <= kLargestPiece &&
                        (is_in_ring ? ring_ && is_data(header.kind) : completion.byte_len == header.length) &&
                        (!writer_.peer_ring() || writer_.peer_ring()->take_back(header.returned_lines));
  if (!is_sound) return false;
  header.kind == PieceKind::kYield ? writer_.account().on_quiet(header.credit)
                                   : writer_.on_credit(header.credit);
  if (!on_piece(header, is_in_ring ? ring_->next(header.length) : buffer.first(header.length), sink))
    return false;
  if (is_data(header.kind)) writer_.account().on_data();
  if (is_in_ring) writer_.return_lines(ring_->consume(header.length));
  if (is_data(header.kind) && ++pieces_ == kBusyPieces) offer_ring();
  writer_.return_what_is_due();
  return true;
}

bool PieceReader::on_piece(const PieceHeader& header, Bytes bytes, FrameSink& sink) {
  if (header.kind == PieceKind::kNothing || header.kind == PieceKind::kYield) return true;
  // Whoever sends more than the hellos has admitted us.
  if (admission_ == Admission::kOfThePeer) admission_ = Admission::kMutual;
  if (header.kind == PieceKind::kFrame) return on_frame_piece(bytes, header.has_more, sink);
  if (admission_ == Admission::kNone || writer_.backlog() > kMostOutgoing) return false;
  switch (header.kind) {
    case PieceKind::kBulk: {
      const auto label = take<uint64_t>(bytes);
      if (!label || bytes.empty()) return false;
      sink.land(*label, bytes);
      return true;
    }
    case PieceKind::kRingOffer: {
      const auto offer = take<RingOffer>(bytes);
      if (offer) writer_.peer_ring().emplace(*offer);
      return offer.has_value();
    }
    case PieceKind::kRingRetire:
      writer_.peer_ring().reset();
      writer_.queue(PieceKind::kRingRetired, {});
      return true;
    case PieceKind::kRingRetired:
      if (ring_) writer_.retire_window(ring_->window());
      ring_.reset();
      writer_.forget_lines();
      return true;
    default:
      return false;
  }
}

bool PieceReader::on_frame_piece(Bytes bytes, bool has_more, FrameSink& sink) {
  if (bytes.empty() || incoming_.size() + bytes.size() > kLargestFrame) return false;
  if (incoming_.empty() && !has_more) {
    sink.on_frame(bytes);
    return true;
  }
  incoming_.reserve(4 * kLargestPiece);  // by default no frame has more, so none is moved as it grows
  incoming_.insert(incoming_.end(), bytes.begin(), bytes.end());
  if (!has_more) sink.on_frame(std::exchange(incoming_, {}));
  return true;
}

void PieceReader::offer_ring() {
  Windows& windows = writer_.windows();
  if (ring_ || admission_ == Admission::kNone || !writer_.is_open() || windows.is_full()) return;
  const PinnedBuffers* const memory = nic_.free_ring();
  if (memory == nullptr) return;
  const Bytes bytes(memory->at(0), kInboxRingBytes);
  auto window = windows.open_window(bytes, memory->registration(), IBV_ACCESS_REMOTE_WRITE);
  if (!window) window = windows.open_by_registering(bytes, IBV_ACCESS_REMOTE_WRITE);
  if (!window) return;
  ring_.emplace(*memory, *window);
  slack_ticks_ = 0;
  writer_.queue(PieceKind::kRingOffer, bytes_of(ring_->offer()));
}

bool PieceReader::on_tick() {
  const uint32_t pieces = std::exchange(pieces_, 0);
  if (ring_ && slack_ticks_ < kSlackTicksBeforeRetiring) {
    slack_ticks_ = pieces < kSlackPieces ? slack_ticks_ + 1 : 0;
    if (slack_ticks_ == kSlackTicksBeforeRetiring) writer_.queue(PieceKind::kRingRetire, {});
  }
  if (pieces == 0) writer_.account().on_quiet(0);
  return pieces > 0;
}

}  // namespace tether
