// The receiver's side of rendezvous with one peer: posts the planned reads, counts their TX descriptors,
// retransmits those that fail, and sends the FIN.
//
// A transfer goes in rounds. A round posts pieces until one fails; once every descriptor of the round is
// back, the next round posts what is still missing. GET or copy moves each piece. What comes back passes the
// injected faults, of which neither protocol knows.
#pragma once

#include "proto/rendezvous/copy_watch.hpp"
#include "proto/rendezvous/get.hpp"

namespace tether {

class RendezvousReceiver {
 public:
  RendezvousReceiver(Session& session, RendezvousContext& context, const ProtocolTable& protocols,
                     Stripes& stripes)
      : session_(session),
        context_(context),
        protocols_(protocols),
        stripes_(stripes),
        control_(stripes.own().control) {}

  // For each RTS, as it arrives.
  void on_rts(const Rts& rts);
  // Takes as much of the message as the transfer's memory holds, even if the peer has gone since it sent the
  // RTS. The transfer may finish before this returns.
  void start(IncomingTransfer& transfer, const Rts& rts);
  // Releases the sender of a message that is not taken.
  void decline(const Rts& rts, Refusal why, Control fin);

  void on_read(TxDescriptor& descriptor, Status status);
  std::byte* place(uint64_t label, size_t length);
  void on_placed(uint64_t label, size_t length);
  void on_damaged(uint64_t label);
  // False for a frame that no honest peer sends.
  bool on_key(Stripe& stripe, const KeyFrame& frame);
  void on_recall_answered(Stripe& stripe);
  // Its pieces go to the other streams.
  void on_rail_lost(Stripe& stripe, const StreamEnd& end);

  // Each ends a transfer as soon as the lane has returned its reads.
  void abort(IncomingTransfer& transfer, Refusal refusal);
  void on_withdrawal(const FinFrame& withdrawal);
  // For a closing endpoint: cancels every transfer in that way.
  void stop();
  // What the lost link left undone is asked for on the next one.
  void on_interrupted(const StreamEnd& end);
  void resume();
  // Once the last link is gone.
  void fail_all();

  bool is_idle() const { return transfers_.empty(); }
  Transit transit() const { return {progress_, !is_idle()}; }

 private:
  using Outcome = TxDescriptor::Outcome;
  using Stage = IncomingTransfer::Stage;
  using Transfers = List<IncomingTransfer, &IncomingTransfer::waiting_hook>;
  enum class State { kRunning, kSuspended, kStopped };

  void plan(IncomingTransfer& transfer, const Rts& rts);
  bool has_free_descriptor() const { return descriptors_ < session_.params().descriptors; }
  void post_waiting();
  void post_from(Transfers& line);
  bool post_next(IncomingTransfer& transfer);
  void post(TxDescriptor& descriptor);
  TxDescriptor& acquire_descriptor(IncomingTransfer& transfer, uint64_t longest);
  Transfers& line_of(const IncomingTransfer& transfer) { return transfer.is_long ? long_waiting_ : waiting_; }
  void inspect(TxDescriptor& descriptor, Outcome outcome);
  void retire(TxDescriptor& descriptor, Outcome outcome);
  void release(TxDescriptor& descriptor);
  void end_round_if_last(IncomingTransfer& transfer);
  void finish(IncomingTransfer& transfer);
  void end(IncomingTransfer& transfer, Status status);
  void take_back(TxDescriptor& copy);
  void take_back_if(const std::function<bool(const TxDescriptor&)>& is_wanted_back);
  void give_up_unwritable(const StreamEnd& end);
  void read_instead_of_copying();
  bool awaits_copies_from(const Stripe& stripe);
  std::optional<Stripes::Straggler> straggler();
  void recall_straggler();
  void suspend();
  void abort_all_between(uint64_t first_id, uint64_t last_id, Refusal refusal);

  Session& session_;
  RendezvousContext& context_;
  const ProtocolTable& protocols_;
  Stripes& stripes_;
  ControlQueue& control_;
  State state_ = State::kRunning;
  Tree<IncomingTransfer, &IncomingTransfer::hook, TransferId> transfers_;
  // Those with pieces to post, oldest first. Short ones do not wait while long ones wait for room on a rail.
  Transfers waiting_;
  Transfers long_waiting_;
  size_t striped_ = 0;  // descriptors
  uint32_t descriptors_ = 0;
  uint64_t progress_ = 0;  // pieces that have landed, whole or in part, and transfers that have ended
  CopyReceiver copies_{session_};
  Task recall_{Callback<>::to<&RendezvousReceiver::recall_straggler>(this)};
  CopyWatch copy_watch_{session_.loop(), copies_.waiting(),
                        Callback<>::to<&RendezvousReceiver::read_instead_of_copying>(this)};
};

}  // namespace tether
