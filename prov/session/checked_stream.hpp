// FI_TETHER_INTEGRITY for frames: each starts with a CRC32C, and a damaged one ends the stream with FI_ECRC.
//
// Bulk frames pass unchecked. proto/rendezvous/check.hpp checks their bytes where they land, as it does those
// of reads.
#pragma once

#include "base/crc.hpp"
#include "session/stream_layer.hpp"

namespace tether {

class CheckedStream final : public StreamLayer {
 public:
  explicit CheckedStream(StreamSink& above) : StreamLayer(above) {}

  std::byte* reserve(FrameKind kind, size_t head, size_t payload) override {
    head_ = {};
    if (kind == FrameKind::kBulk) return below().reserve(kind, head, payload);
    payload_.reserve(payload);
    std::byte* const room = below().reserve(kind, sizeof(uint32_t) + head, payload);
    if (room != nullptr) head_ = {room + sizeof(uint32_t), head};
    return head_.data();
  }

  // The CRC is of a copy, since the payload may be a region that other threads are changing.
  Posted commit(Iov payload, Loan loan) override {
    if (head_.data() == nullptr) return below().commit(payload, loan);
    std::vector<std::byte> copy = std::move(payload_);
    append(copy, payload);
    copy_bytes(head_.data() - sizeof(uint32_t), bytes_of(crc32c(copy, crc32c(head_))));
    return below().commit(std::array{iovec_of(copy)}, kNoLoan);
  }

 private:
  void on_frame(Bytes frame) override {
    const auto crc = take<uint32_t>(frame);
    crc && *crc == crc32c(frame) ? above().on_frame(frame) : fail(Status(FI_ECRC));
  }

  // Of the frame that is reserved, unless that is bulk.
  MutableBytes head_;
  std::vector<std::byte> payload_;
};

}  // namespace tether
