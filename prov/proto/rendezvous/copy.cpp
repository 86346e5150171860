// Rendezvous copy, and the streamed protocol: their stages in order.
#include "proto/rendezvous/copy.hpp"

#include <bit>

namespace tether {

// An RTS that was replayed has left its body on the earlier link.
void CopyReceiver::on_rts(const Rts& rts) {
  if (!rts.is_streamed) return;
  // Its sender has withdrawn the earlier transfer, whose place this body must not take.
  if (TxDescriptor* const earlier = waiting_.find(kStreamedLabel)) earlier->label = ++latest_label_;
  streamed_ =
      rts.epoch == session_.epoch() ? std::optional(Streamed{rts.transfer, rts.length}) : std::nullopt;
}

void CopyReceiver::forget_streamed(std::optional<uint64_t> only_id) {
  if (streamed_ && only_id.value_or(streamed_->id) == streamed_->id) streamed_.reset();
}

void CopyReceiver::post(TxDescriptor& descriptor) {
  const Read& read = descriptor.read;
  const uint64_t id = descriptor.transfer.id;
  if (streamed_ && streamed_->id == id && streamed_->length == read.length && !read.bounce) {
    descriptor.label = kStreamedLabel;
    streamed_.reset();
  } else {
    descriptor.label = ++latest_label_;
    control_.send(
        CtsFrame{.transfer = id, .label = descriptor.label, .offset = read.offset, .length = read.length},
        Control::kOwn);
  }
  waiting_.push_back(descriptor);
  ++session_.statistics().pulls;
  if (read.bounce) ++session_.statistics().bounce_reads;
}

void CopySender::add(OutgoingTransfer& transfer, uint64_t label, uint64_t offset, uint64_t length) {
  ranges_.push_back({&transfer, label, offset, length});
  scheduler_.add(*this);
}

// Where the two sides copy at once, only the first piece and the last do not overlap. So there are about 32.
bool CopySender::send_waiting() {
  const StreamLimits& limits = session_.stream()->limits();
  while (!ranges_.empty()) {
    auto& [transfer, label, offset, length] = ranges_.front();
    const size_t longest = std::clamp(std::bit_floor(total_length(transfer->memory) / 32),
                                      limits.shortest_bulk, limits.largest_bulk);
    const Bytes rest = contiguous_at(transfer->memory, offset);
    const Bytes piece = rest.first(std::min({rest.size(), length, longest}));
    if (!is_taken(
            session_.send(FrameKind::kBulk, bytes_of(label), std::array{iovec_of(piece)}, transfer->id)))
      return false;
    offset += piece.size();
    length -= piece.size();
    if (length == 0) ranges_.erase(ranges_.begin());
  }
  return true;
}

std::byte* CopyReceiver::place(uint64_t label, size_t length) {
  if (label == kStreamedLabel) streamed_.reset();
  const TxDescriptor* const descriptor = waiting_.find(label);
  if (descriptor == nullptr) return nullptr;  // it was read instead, aborted, or streamed in vain
  if (length <= descriptor->read.length - descriptor->landed) return descriptor->landing + descriptor->landed;
  session_.cut(Status(EPROTO));
  return nullptr;
}

TxDescriptor* CopyReceiver::on_placed(uint64_t label, size_t length) {
  TxDescriptor& descriptor = *waiting_.find(label);
  descriptor.landed += length;
  if (descriptor.landed < descriptor.read.length) return nullptr;
  descriptor.hook.unlink();
  return &descriptor;
}

void CopySender::forget(const OutgoingTransfer& transfer) {
  if (session_.stream() != nullptr && transfer.copy_epoch == session_.epoch())
    session_.stream()->recall(transfer.id);
  std::erase_if(ranges_, [&](const Range& range) { return range.transfer == &transfer; });
}

}  // namespace tether
