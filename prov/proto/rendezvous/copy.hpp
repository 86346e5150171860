// Rendezvous copy: the bytes come through the stream. It serves where a GET cannot, and where it is faster.
//
//  1. The receiver sends a CTS for each TX descriptor.
//  2. The sender answers it with pieces, which are bulk frames that carry the descriptor's label.
//  3. The link lands each piece in its place. If one fails its check, the receiver asks for the rest as
//     frames, which the sender makes from a copy. So memory that keeps changing fails only once.
//
// A pushed transfer is the same without step 1: the whole body follows its RTS at once, under a fixed label.
// If the receiver is not ready for it, it drops it, and later sends a CTS after all.
#pragma once

#include "proto/rendezvous/transfer.hpp"

namespace tether {

class CopyReceiver {
 public:
  explicit CopyReceiver(Session& session) : session_(session) {}

  // For each RTS, as it arrives.
  void on_rts(const Rts& rts);
  // Its CTS goes by `control`, with any further `flags`.
  void post(TxDescriptor& descriptor, ControlQueue& control, int flags);
  std::byte* place(uint64_t label, size_t length);
  // Gives the descriptor if all of its pieces have now landed.
  TxDescriptor* on_placed(uint64_t label, size_t length);

  // Those that await pieces, oldest first.
  TxDescriptors& waiting() { return waiting_; }
  // The body of a pushed transfer may never come once its link is lost, or its sender has withdrawn it.
  void forget_pushed(std::optional<uint64_t> only_id = {});

 private:
  struct Pushed {
    uint64_t id;
    uint64_t length;
  };

  Session& session_;
  TxDescriptors waiting_;
  uint64_t latest_label_ = kPushedLabel;
  std::optional<Pushed> pushed_;  // whose body is on its way, until a byte of that has come
};

class CopySender final : public Scheduler::Job {
 public:
  explicit CopySender(Scheduler& scheduler) : scheduler_(scheduler) {}

  // The ranges that it has yet to send.
  size_t backlog() const { return ranges_.size(); }
  // After this, the next add() cannot fail.
  void make_room() { ranges_.reserve(ranges_.size() + 1); }
  // It is sent after the frames behind its CTS are read, one of which may be the FIN that makes it needless.
  void add(OutgoingTransfer& transfer, const CtsFrame& cts);
  bool send_waiting() override;

  // From here on neither this nor the stream touches the transfer's memory.
  void forget(const OutgoingTransfer& transfer);
  void on_recall() {
    std::erase_if(ranges_, [](const Range& range) { return (range.left.flags & CtsFrame::kStriped) != 0; });
  }
  // The peer asks again on the next link.
  void on_interrupted() { ranges_.clear(); }

 private:
  struct Range {
    OutgoingTransfer* transfer;
    CtsFrame left;
  };

  Posted send_piece(const Range& range, size_t& length);

  Scheduler& scheduler_;
  std::vector<Range> ranges_;  // oldest first
};

}  // namespace tether
