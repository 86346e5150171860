// The two ends of an inbox ring: memory of the receiver that one busy peer fills by RDMA WRITE.
//
// Each write raises a completion, as a SEND does, so the two keep their order and either may be used at any
// time. Nobody polls the memory, so the order in which a device writes bytes does not matter.
#pragma once

#include "link/verbs/windows.hpp"
#include "wire/piece.hpp"

namespace tether {

inline constexpr size_t kInboxRingBytes = kInboxRingLines * kInboxRingLine;

// Both ends work out the same places from the lengths alone.
class RingCursor {
 public:
  struct Place {
    uint32_t line;
    uint32_t lines_spent;  // with any that were skipped at the end
  };

  Place place_for(size_t length) const {
    const auto lines = static_cast<uint32_t>(align_up(length, kInboxRingLine) / kInboxRingLine);
    return line_ + lines <= kInboxRingLines ? Place{line_, lines} : Place{0, kInboxRingLines - line_ + lines};
  }
  void advance(const Place& place) { line_ = (line_ + place.lines_spent) % kInboxRingLines; }

 private:
  uint32_t line_ = 0;
};

class InboxRing {
 public:
  // It keeps `memory` taken.
  InboxRing(const PinnedBuffers& memory, const Windows::Opened& window)
      : bytes_(memory.at(0), kInboxRingBytes), registration_(memory.registration()), window_(window) {}

  Handle window() const { return window_.handle; }
  RingOffer offer() const { return {address_of(bytes_.data()), window_.key}; }

  Bytes next(size_t length) const {
    return bytes_.subspan(cursor_.place_for(length).line * kInboxRingLine, length);
  }
  // Gives the lines that the writer may now have again.
  uint32_t consume(size_t length) {
    const RingCursor::Place place = cursor_.place_for(length);
    cursor_.advance(place);
    return place.lines_spent;
  }

 private:
  Bytes bytes_;
  Registration registration_;
  Windows::Opened window_;
  RingCursor cursor_;
};

class PeerRing {
 public:
  explicit PeerRing(const RingOffer& offer) : offer_(offer) {}

  // Turns `request` into a write of its `length` bytes, if there is room for them.
  bool aim(ibv_send_wr& request, size_t length) {
    const RingCursor::Place place = cursor_.place_for(length);
    if (place.lines_spent > free_) return false;
    free_ -= place.lines_spent;
    cursor_.advance(place);
    request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    request.wr.rdma = {offer_.address + place.line * kInboxRingLine, static_cast<uint32_t>(offer_.key)};
    return true;
  }
  // False for more than were out.
  bool take_back(uint32_t lines) { return (free_ += lines) <= kInboxRingLines; }

 private:
  RingOffer offer_;
  RingCursor cursor_;
  uint32_t free_ = kInboxRingLines;
};

}  // namespace tether
