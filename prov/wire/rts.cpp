// The RTS of a rendezvous: where the message lies, and the bytes that aligned reads cannot reach.
#include "wire/rts.hpp"

#include <bit>

#include "base/params.hpp"

namespace tether {

std::optional<Rts> Rts::decode(Bytes body) {
  const auto header = take<RtsHeader>(body);
  if (!header || header->segment_count > kIovLimit) return std::nullopt;
  if (!std::has_single_bit(header->alignment) || header->alignment > kLargestReadAlign) return std::nullopt;

  Rts rts;
  rts.transfer = header->transfer;
  rts.alignment = header->alignment;
  rts.epoch = header->epoch;
  rts.is_pushed = header->is_pushed != 0;
  uint64_t edge_bytes = 0;
  for (uint32_t i = 0; i < header->segment_count; ++i) {
    const auto segment = take<Segment>(body);
    if (!segment || segment->length > kLargestMessage - rts.length) return std::nullopt;
    if (segment->address > UINT64_MAX - segment->length) return std::nullopt;
    rts.segments.push_back(*segment);
    rts.length += segment->length;
    edge_bytes += segment->length - parts_of(*segment, rts.alignment).body;
  }
  if (body.size() != edge_bytes) return std::nullopt;
  rts.edges = body;
  return rts;
}

RtsBody::RtsBody(uint64_t transfer, uint32_t alignment, uint32_t epoch, const Segments& segments, Iov source,
                 bool is_pushed)
    : header_{transfer, static_cast<uint16_t>(alignment), static_cast<uint8_t>(segments.size()), is_pushed,
              epoch} {
  iov_.push_back(iovec_of(bytes_of(header_)));
  iov_.push_back(iovec_of(std::as_bytes(std::span(segments.data(), segments.size()))));
  for (size_t i = 0; i < segments.size(); ++i) {
    const SegmentParts parts = parts_of(segments[i], alignment);
    if (parts.head > 0) iov_.push_back(iovec_of(bytes_in(source[i]).first(parts.head)));
    if (parts.tail > 0) iov_.push_back(iovec_of(bytes_in(source[i]).last(parts.tail)));
  }
}

}  // namespace tether
