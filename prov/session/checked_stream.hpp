// FI_TETHER_INTEGRITY over a link that cannot check its own bytes. Each frame starts with a CRC32C, and a
// damaged one ends the stream with FI_ECRC. It has no bulk frames and no lane, so all data is in frames.
#pragma once

#include "base/crc.hpp"
#include "session/stream_layer.hpp"

namespace tether {

class CheckedStream final : public StreamLayer {
 public:
  explicit CheckedStream(StreamSink& above) : StreamLayer(above) {}

  void check(std::unique_ptr<Stream> below) {
    lay_over(std::move(below));
    limits_.is_checked = true;
    limits_.largest_bulk = 0;
    lane_ = nullptr;
  }

  std::byte* reserve(FrameKind kind, size_t head, size_t payload) override {
    payload_.reserve(payload);
    std::byte* const room = below().reserve(kind, sizeof(uint32_t) + head, payload);
    head_ = room != nullptr ? MutableBytes(room + sizeof(uint32_t), head) : MutableBytes();
    return head_.data();
  }

  // The CRC is of a copy, since the payload may be memory that other threads are changing.
  Posted commit(Iov payload, Loan /*loan*/) override {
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
  std::byte* place(uint64_t /*label*/, size_t /*length*/) override { return nullptr; }

  // Of the frame that is reserved.
  MutableBytes head_;
  std::vector<std::byte> payload_;
};

}  // namespace tether
