// The sender's side of rendezvous with one peer: sends the RTS, answers each CTS, and ends on the FIN.
#pragma once

#include "proto/rendezvous/get.hpp"

namespace tether {

class RendezvousSender {
 public:
  RendezvousSender(Session& session, RegionTable& regions, Stripes& stripes)
      : session_(session),
        regions_(regions),
        stripes_(stripes),
        control_(stripes.own().control),
        copies_(stripes.own().copies) {}

  // Opens the transfer to the peer, if `send_rts` takes a frame of that kind with the body of the RTS and
  // gives true. Its `on_finished` then says when the peer, or its link, is done with it.
  template <class SendRts>
  bool open(OutgoingTransfer& transfer, Protocol protocol, SendRts send_rts) {
    const auto abandon = [this](OutgoingTransfer* refused) { remove(*refused); };
    std::unique_ptr<OutgoingTransfer, decltype(abandon)> opening(&add(transfer), abandon);
    const RtsBody rts = prepare(transfer, protocol);
    if (!send_rts(transfer.protocol == Protocol::kPushed ? FrameKind::kLeading : FrameKind::kLasting,
                  rts.iov()))
      return false;
    on_rts_sent(*opening.release());
    return true;
  }
  // False for a frame that no honest peer sends.
  bool on_cts(Stripe& stripe, const CtsFrame& cts);
  void on_fin(const FinFrame& fin);

  // The memory is not touched again, and the peer's side fails.
  void withdraw(OutgoingTransfer& transfer, Refusal why);
  void on_link_lost(Stripe& stripe, const StreamEnd& end);
  // For a closing endpoint, whose goodbye tells the peer. The transfers stay, since the peer may still ask
  // for them, and end with FI_ECANCELED.
  void withdraw_for_close();
  // For when the goodbye has to wait.
  void announce_withdrawals();
  // The peer wants none of them any longer, or the link is gone.
  void fail_all(Status status);

  bool is_idle() const { return transfers_.empty(); }
  bool has_pieces_waiting() const { return copies_.backlog() > 0; }
  Transit transit() const;
  // Whether the peer is being sent bytes on this link, or has a key to read them.
  bool is_serving() const;

 private:
  OutgoingTransfer& add(OutgoingTransfer& transfer);
  RtsBody prepare(OutgoingTransfer& transfer, Protocol protocol);
  void on_rts_sent(OutgoingTransfer& transfer);
  void answer(Stripe& stripe, OutgoingTransfer& transfer, const CtsFrame& cts);
  void finish(OutgoingTransfer& transfer, Status outcome);
  void remove(OutgoingTransfer& transfer);
  void revoke(OutgoingTransfer& transfer, Refusal why, get::Reader reader = get::Reader::kMayGoOn);
  void announce_withdrawal(const OutgoingTransfer& transfer, Control why);

  Session& session_;
  RegionTable& regions_;
  Stripes& stripes_;
  ControlQueue& control_;  // these two are of the session's own stream
  CopySender& copies_;
  Tree<OutgoingTransfer, &OutgoingTransfer::hook, TransferId> transfers_;
  size_t open_ = 0;  // of `transfers_`
  uint64_t latest_id_ = 0;
  uint64_t progress_ = 0;  // how often copied bytes are known to have got through
  uint32_t unpushed_ = 0;  // transfers that are still to wait for their CTS, though they could be pushed
};

}  // namespace tether
