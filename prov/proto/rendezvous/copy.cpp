// Rendezvous copy: its stages in order.
#include "proto/rendezvous/copy.hpp"

namespace tether {

// An RTS that was replayed has left its body on the earlier link.
void CopyReceiver::on_rts(const Rts& rts) {
  if (!rts.is_pushed) return;
  // Its sender has withdrawn the earlier transfer, whose place this body must not take.
  if (TxDescriptor* const earlier = waiting_.find(kPushedLabel)) earlier->label = ++latest_label_;
  pushed_ = rts.epoch == session_.epoch() ? std::optional(Pushed{rts.transfer, rts.length}) : std::nullopt;
}

void CopyReceiver::forget_pushed(std::optional<uint64_t> only_id) {
  if (pushed_ && only_id.value_or(pushed_->id) == pushed_->id) pushed_.reset();
}

void CopyReceiver::post(TxDescriptor& descriptor, ControlQueue& control, int flags) {
  const Read& read = descriptor.read;
  const uint64_t id = descriptor.transfer.id;
  if (pushed_ && pushed_->id == id && pushed_->length == read.length && !read.bounce) {
    descriptor.label = kPushedLabel;
    pushed_.reset();
  } else {
    descriptor.label = ++latest_label_;
    flags |= (descriptor.is_optional ? CtsFrame::kOptional : 0) |
             (descriptor.transfer.has_met_damage ? CtsFrame::kFromCopy : 0);
    control.send(CtsFrame{.flags = static_cast<uint8_t>(flags),
                          .transfer = id,
                          .label = descriptor.label,
                          .offset = read.offset,
                          .length = read.length},
                 Control::kOwn);
  }
  waiting_.push_back(descriptor);
  ++session_.statistics().pulls;
  if (read.bounce) ++session_.statistics().bounce_reads;
}

void CopySender::add(OutgoingTransfer& transfer, const CtsFrame& cts) {
  ranges_.push_back({&transfer, cts});
  scheduler_.add(*this);
}

bool CopySender::send_waiting() {
  while (!ranges_.empty()) {
    size_t length = 0;
    CtsFrame& left = ranges_.front().left;
    RailStatistics* const rail =
        (left.flags & CtsFrame::kStriped) != 0 ? &scheduler_.rail_statistics() : nullptr;
    if (!is_taken(send_piece(ranges_.front(), length))) return false;
    if (rail != nullptr) rail->sent += length;
    left.offset += length;
    left.length -= length;
    if (left.length == 0) ranges_.erase(ranges_.begin());
  }
  return true;
}

Posted CopySender::send_piece(const Range& range, size_t& length) {
  const auto& [transfer, left] = range;
  const StreamLimits& limits = scheduler_.stream()->limits();
  const bool is_bulk = (left.flags & CtsFrame::kFromCopy) == 0 && limits.largest_bulk > 0;
  const Bytes rest = contiguous_at(transfer->memory, left.offset);
  length = std::min({rest.size(), left.length,
                     piece_length(total_length(transfer->memory), limits,
                                  is_bulk ? limits.largest_bulk : limits.eager_max)});
  if (is_bulk)
    return scheduler_.send(FrameKind::kBulk, bytes_of(left.label), std::array{iovec_of(rest.first(length))},
                           transfer->id);
  const std::vector<std::byte> copy = flatten({rest.first(length)}, {});
  return scheduler_.send(FrameKind::kTransient, bytes_of(CopiedPieceFrame{.label = left.label}),
                         std::array{iovec_of(copy)});
}

std::byte* CopyReceiver::place(uint64_t label, size_t length) {
  if (label == kPushedLabel) pushed_.reset();
  const TxDescriptor* const descriptor = waiting_.find(label);
  if (descriptor == nullptr) return nullptr;  // it was read instead, aborted, or pushed in vain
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
  if (scheduler_.stream() != nullptr) scheduler_.stream()->recall(transfer.id);
  std::erase_if(ranges_, [&](const Range& range) { return range.transfer == &transfer; });
}

}  // namespace tether
