// FI_TETHER_INTEGRITY for frames: each carries a CRC32C, and a damaged one ends the link with FI_ECRC.
//
// Bulk frames pass unchecked. The fetcher checks their bytes where they land, as it does those of reads.
#pragma once

#include "base/crc.hpp"
#include "link/layer.hpp"

namespace tether {

class CheckedLink final : public LinkLayer {
 public:
  explicit CheckedLink(LinkSink& above) : LinkLayer(above) {}

  Posted send(Bytes header, Iov payload) override { return below().send(with_crc(header, payload), {}); }
  void close(Bytes last_frame) override { below().close(with_crc(last_frame, {})); }

 private:
  // The CRC is of a copy, since the payload may be a region that other threads are changing.
  static std::vector<std::byte> with_crc(Bytes header, Iov payload) {
    uint32_t crc = 0;
    std::vector<std::byte> frame = flatten({bytes_of(crc), header}, payload);
    crc = crc32c(Bytes(frame).subspan(sizeof crc));
    copy_bytes(frame.data(), bytes_of(crc));
    return frame;
  }

  void on_frame(Bytes frame) override {
    const auto crc = take<uint32_t>(frame);
    crc && *crc == crc32c(frame) ? above().on_frame(frame) : fail(Status(FI_ECRC));
  }
};

}  // namespace tether
