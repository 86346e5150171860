// The sender's side of rendezvous with one peer: sends the RTS, answers each CTS, and ends on the FIN.
#include "proto/rendezvous/sender.hpp"

namespace tether {

// A peer that had no receive ready for one pushed body tends to have none for the next.
constexpr uint32_t kPauseAfterWastedBody = 32;

OutgoingTransfer& RendezvousSender::add(OutgoingTransfer& transfer) {
  transfer.id = ++latest_id_;
  transfers_.push_back(transfer);
  ++open_;
  return transfer;
}

// One body is pushed at a time, and only one that the peer would ask for in a single CTS.
RtsBody RendezvousSender::prepare(OutgoingTransfer& transfer, Protocol protocol) {
  const bool is_striped = session_.seek_rails(total_length(transfer.memory));
  if (protocol == Protocol::kPushed && !is_striped && transfer.memory.size() == 1 && !has_pieces_waiting()) {
    copies_.make_room();  // nothing may fail once the RTS has promised the body
    unpushed_ == 0 ? void(transfer.protocol = protocol) : void(--unpushed_);
  }
  get::expose(session_, transfer, regions_);
  return {transfer.id,     ProtocolTable::alignment(session_),    transfer.epoch, transfer.segments,
          transfer.memory, transfer.protocol == Protocol::kPushed};
}

void RendezvousSender::on_rts_sent(OutgoingTransfer& transfer) {
  ++session_.statistics().rendezvous;
  if (transfer.protocol != Protocol::kPushed) return;
  answer(
      stripes_.own(), transfer,
      {.transfer = transfer.id, .label = kPushedLabel, .offset = 0, .length = total_length(transfer.memory)});
  copies_.send_waiting();
}

bool RendezvousSender::on_cts(Stripe& stripe, const CtsFrame& cts) {
  const auto transfer = transfers_.find(cts.transfer);
  const Params& params = session_.params();
  // On a rail, the FIN may have overtaken it.
  if (transfer == transfers_.end()) return stripe.rail != nullptr;
  if (cts.length == 0 || !fits(cts.offset, cts.length, total_length(transfer->memory)) ||
      stripe.copies.backlog() >= std::max(params.most_cts, params.most_cts_of_a_transfer * (open_ + 1)))
    return false;
  if (transfer->withdrawn != Refusal::kNone) {
    // The first withdrawal may have come before the message was matched. This one ends it, on whatever link.
    if (!std::exchange(transfer->has_refused_a_cts, true)) announce_withdrawal(*transfer, Control::kAnswer);
  } else if ((cts.flags & CtsFrame::kOptional) == 0 || !session_.loop().is_served()) {
    if (std::exchange(transfer->protocol, Protocol::kCopy) == Protocol::kPushed)
      unpushed_ = kPauseAfterWastedBody;
    answer(stripe, *transfer, cts);
    session_.seek_rails(total_length(transfer->memory));
  }
  return true;
}

void RendezvousSender::answer(Stripe& stripe, OutgoingTransfer& transfer, const CtsFrame& cts) {
  if (std::exchange(transfer.copy_epoch, session_.epoch()) != session_.epoch() &&
      std::exchange(transfer.first_copied, cts.offset) != cts.offset)
    ++progress_;
  const auto key = (cts.flags & CtsFrame::kWantsKey) != 0
                       ? get::expose_on_rail(stripe, transfer, cts, regions_)
                       : std::nullopt;
  key ? stripe.control.send(*key) : stripe.copies.add(transfer, cts);
}

void RendezvousSender::on_fin(const FinFrame& fin) {
  const auto transfer = transfers_.find(fin.transfer);
  if (transfer == transfers_.end()) return;
  if (transfer->copy_epoch != 0) ++progress_;
  revoke(*transfer, Refusal::kNoSuchKey, get::Reader::kIsDone);
  finish(*transfer, status_of(fin.refusal));
}

void RendezvousSender::finish(OutgoingTransfer& transfer, Status outcome) {
  remove(transfer);
  transfer.on_finished(transfer.on_close == OutgoingTransfer::OnClose::kCancelled ? Status(FI_ECANCELED)
                                                                                  : outcome);
}

void RendezvousSender::remove(OutgoingTransfer& transfer) {
  revoke(transfer, Refusal::kNoSuchKey);
  transfer.hook.unlink();
  --open_;
}

// After this, neither the peer nor the link touches the memory.
void RendezvousSender::revoke(OutgoingTransfer& transfer, Refusal why, get::Reader reader) {
  if (transfer.withdrawn != Refusal::kNone) return;
  if (transfer.copy_epoch == session_.epoch()) {
    for (Stripe& stripe : stripes_) stripe.copies.forget(transfer);
  }
  get::revoke(session_, stripes_, transfer, reader);
  transfer.withdrawn = why;
}

void RendezvousSender::withdraw(OutgoingTransfer& transfer, Refusal why) {
  revoke(transfer, why);
  announce_withdrawal(transfer, Control::kOwn);
}

void RendezvousSender::announce_withdrawal(const OutgoingTransfer& transfer, Control why) {
  control_.send(
      FinFrame{.type = FrameType::kWithdrawal, .refusal = transfer.withdrawn, .transfer = transfer.id}, why);
}

void RendezvousSender::on_link_lost(Stripe& stripe, const StreamEnd& end) {
  stripe.copies.on_interrupted();
  // Or else a peer that keeps replacing its rails would make a transfer's keys grow without end.
  for (OutgoingTransfer& transfer : transfers_)
    std::erase_if(transfer.rail_keys, [&](const auto& opened) { return opened.stripe == stripe.serial; });
  if (const auto unreadable = transfers_.find(end.unreadable); unreadable != transfers_.end())
    withdraw(*unreadable, Refusal::kBadMemory);
}

void RendezvousSender::withdraw_for_close() {
  for (OutgoingTransfer& transfer : transfers_) {
    if (transfer.on_close == OutgoingTransfer::OnClose::kGoOn) continue;
    transfer.on_close = OutgoingTransfer::OnClose::kCancelled;
    revoke(transfer, Refusal::kClosing);
  }
}

void RendezvousSender::announce_withdrawals() {
  for (const OutgoingTransfer& transfer : transfers_) {
    if (transfer.withdrawn == Refusal::kClosing) announce_withdrawal(transfer, Control::kOwn);
  }
}

void RendezvousSender::fail_all(Status status) {
  while (!transfers_.empty()) finish(*transfers_.begin(), status);
}

bool RendezvousSender::is_serving() const {
  return transit().is_pending || std::ranges::any_of(transfers_, [this](const OutgoingTransfer& transfer) {
           return transfer.epoch == session_.epoch() && !transfer.segments.empty() &&
                  transfer.segments.front().key != RemoteKey{};
         });
}

// A transfer that the peer has not asked for on this link only waits for its receive.
Transit RendezvousSender::transit() const {
  return {progress_, std::ranges::any_of(transfers_, [this](const OutgoingTransfer& transfer) {
            return transfer.protocol == Protocol::kCopy && transfer.copy_epoch == session_.epoch() &&
                   transfer.withdrawn == Refusal::kNone;
          })};
}

}  // namespace tether
