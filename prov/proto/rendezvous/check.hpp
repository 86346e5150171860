// FI_TETHER_INTEGRITY for the pieces of a rendezvous, whichever protocol has moved them.
//
//  1. A piece that has landed keeps its TX descriptor, and the receiver asks for its CRC.
//  2. The sender computes that from its buffer.
//  3. The receiver compares. A piece that differs has failed, and is retransmitted.
#pragma once

#include "base/crc.hpp"
#include "proto/rendezvous/transfer.hpp"

namespace tether {

class PieceCheck {
 public:
  PieceCheck(Session& session, ControlQueue& control) : session_(session), control_(control) {}

  uint64_t largest_piece() const { return session_.checks_integrity() ? kLargestCheck : UINT64_MAX; }

  // For a piece that has landed. False if it needs no check.
  bool hold(TxDescriptor& descriptor) {
    if (!session_.checks_integrity() || descriptor.transfer.stage == IncomingTransfer::Stage::kAborted)
      return false;
    descriptor.label = ++latest_label_;
    waiting_.push_back(descriptor);
    control_.send(CtsFrame{.type = FrameType::kCheck,
                           .transfer = descriptor.transfer.id,
                           .label = descriptor.label,
                           .offset = descriptor.read.offset,
                           .length = descriptor.read.length},
                  Control::kOwn);
    return true;
  }

  static ChecksumFrame answer(const CtsFrame& check, Iov memory) {
    uint32_t crc = 0;
    for (size_t done = 0; done < check.length;) {
      const Bytes rest = contiguous_at(memory, check.offset + done);
      const Bytes part = rest.first(std::min(rest.size(), check.length - done));
      crc = crc32c(part, crc);
      done += part.size();
    }
    return {.crc = crc, .label = check.label};
  }

  TxDescriptor::Outcome judge(const TxDescriptor& descriptor, uint32_t crc) {
    if (crc32c({descriptor.landing, descriptor.read.length}) == crc) return TxDescriptor::Outcome::kLanded;
    ++session_.statistics().mismatches;
    return TxDescriptor::Outcome::kFailed;
  }

  // Those that await their checksums.
  TxDescriptors& waiting() { return waiting_; }

 private:
  Session& session_;
  ControlQueue& control_;
  TxDescriptors waiting_;
  uint64_t latest_label_ = 0;
};

}  // namespace tether
