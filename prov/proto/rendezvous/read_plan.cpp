// Plans a rendezvous: which bytes come from the RTS, which are read in place, and which by bounce.
#include "proto/rendezvous/read_plan.hpp"

namespace tether {

ReadPlan plan_reads(std::span<const Segment> source, Iov target, uint64_t alignment) {
  const uint64_t wanted = total_length(target);
  ReadPlan plan;
  uint64_t offset = 0;
  size_t edge_offset = 0;

  const auto patch = [&](uint64_t length) {
    if (length > 0 && offset < wanted)
      plan.patches.push_back({offset, edge_offset, std::min(length, wanted - offset)});
    offset += length;
    edge_offset += length;
  };

  for (uint32_t index = 0; index < source.size(); ++index) {
    const SegmentParts parts = parts_of(source[index], alignment);
    patch(parts.head);
    Read body{offset, source[index].address + parts.head, parts.body, index, false};
    while (body.length > 0 && body.offset < wanted) {
      const uint64_t in_place = align_down(contiguous_at(target, body.offset).size(), alignment);
      plan.reads.push_back(body.take_front(in_place > 0 ? in_place : alignment));
      plan.reads.back().bounce = in_place == 0;
    }
    offset += parts.body;
    patch(parts.tail);
  }
  return plan;
}

}  // namespace tether
