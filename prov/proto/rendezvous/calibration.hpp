// Chooses between GET and copy on a lane whose reads cost a copy too, where machines differ either way. It
// times transfers for a BulkChoice, and notices a sender that is not polling, which serves no CTS.
#pragma once

#include "proto/rendezvous/bulk_choice.hpp"
#include "proto/rendezvous/get.hpp"

namespace tether {

class Calibration {
 public:
  // `copies` await their pieces. `on_late` says that those of them which can be read should be.
  Calibration(Session& session, TxDescriptors& copies, Callback<> on_late)
      : session_(session), copies_(copies), on_late_(on_late) {}

  // For each transfer that begins. It may change its protocol. Only one that is alone can be timed.
  void begin(IncomingTransfer& transfer, uint64_t length, bool is_alone) {
    trial_.reset();
    if (transfer.protocol != Protocol::kGet || length == 0 || session_.params().bulk != BulkMode::kAuto ||
        session_.lane()->limits().is_offloaded)
      return;
    if (!choice_) choice_ = std::make_unique<BulkChoice>();
    const BulkChoice::Pick pick = choice_->pick(length, is_alone);
    if (pick.way == BulkWay::kCopy) transfer.protocol = Protocol::kCopy;
    if (pick.is_trial) trial_ = {length, pick.way, now()};
  }

  void on_cts() {
    if (choice_) session_.loop().soon(watch_);
  }
  void on_piece() {
    if (!quiet_since_) return;
    const Duration waited = now() - *std::exchange(quiet_since_, std::nullopt);
    if (waited >= BulkChoice::kPatience) choice_->record_late_cts(waited);
  }
  void on_interrupted() { trial_.reset(); }

  void end(const IncomingTransfer& transfer) {
    if (choice_ && transfer.protocol == Protocol::kCopy) choice_->record_served_cts();
    if (const auto trial = std::exchange(trial_, std::nullopt); trial && transfer.refusal == Refusal::kNone)
      choice_->record_trial(trial->length, trial->way, now() - trial->start);
  }

 private:
  struct Trial {
    uint64_t length;
    BulkWay way;
    Time start;
  };

  void watch() {
    const auto is_readable = [this](const TxDescriptor& copy) {
      return get::is_possible(session_, copy.transfer);
    };
    if (std::ranges::none_of(copies_, is_readable)) return quiet_since_.reset();
    if (!quiet_since_) quiet_since_ = now();
    if (now() - *quiet_since_ < BulkChoice::kPatience) return session_.loop().soon(watch_);
    on_piece();
    on_late_();
  }

  Session& session_;
  TxDescriptors& copies_;
  Callback<> on_late_;
  std::unique_ptr<BulkChoice> choice_;
  std::optional<Trial> trial_;
  std::optional<Time> quiet_since_;
  Task watch_{Callback<>::to<&Calibration::watch>(this)};
};

}  // namespace tether
