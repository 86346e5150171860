// Applies a BulkChoice to one peer's transfers, and notices when the pieces of a copy are late.
#pragma once

#include "proto/rendezvous/bulk_choice.hpp"
#include "proto/rendezvous/get.hpp"

namespace tether {

class CopyWatch {
 public:
  // `copies` await their pieces. `on_late` says that those of them which can be read should be.
  CopyWatch(Session& session, TxDescriptors& copies, Callback<> on_late)
      : session_(session), copies_(copies), on_late_(on_late) {}

  // For each transfer that begins. It may change its protocol.
  void begin(IncomingTransfer& transfer, uint64_t length) {
    if (transfer.protocol == Protocol::kGet && session_.params().bulk == BulkMode::kAuto &&
        !session_.lane()->limits().is_offloaded && choice_.takes_copy(length))
      transfer.protocol = Protocol::kCopy;
  }
  void on_cts(const IncomingTransfer& transfer) {
    if (session_.params().bulk == BulkMode::kAuto && get::is_possible(session_, transfer))
      session_.loop().soon(watch_);
  }
  void on_piece() {
    if (quiet_since_) end_wait(now());
  }
  void end(const IncomingTransfer& transfer) {
    if (transfer.protocol == Protocol::kCopy) choice_.on_copied();
  }

 private:
  void watch() {
    uint64_t readable = 0;
    for (const TxDescriptor& copy : copies_)
      readable += get::is_possible(session_, copy.transfer) ? copy.read.length - copy.landed : 0;
    if (readable == 0) return quiet_since_.reset();
    const Time time = now();
    if (!quiet_since_) quiet_since_ = time;
    patience_ = BulkChoice::patience(readable);
    if (time - *quiet_since_ < patience_) return session_.loop().soon(watch_);
    end_wait(time);
    on_late_();
  }

  void end_wait(Time time) {
    const Duration waited = time - *std::exchange(quiet_since_, std::nullopt);
    if (waited >= patience_) choice_.on_late(waited, patience_);
  }

  Session& session_;
  TxDescriptors& copies_;
  Callback<> on_late_;
  BulkChoice choice_;
  std::optional<Time> quiet_since_;
  Duration patience_{};
  Task watch_{Callback<>::to<&CopyWatch::watch>(this)};
};

}  // namespace tether
