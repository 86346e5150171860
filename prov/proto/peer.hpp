// One other endpoint. It has a session and the parts of the protocol, and takes each frame to the part that
// it is for. It also says how the two stand: it acknowledges requests, renews credit, and takes its leave.
#pragma once

#include "proto/peer_events.hpp"
#include "proto/rma_target.hpp"
#include "proto/send_queue.hpp"
#include "proto/streamed/receiver.hpp"

namespace tether {

class Engine;

class Peer final : private SessionUser, private Scheduler::Job {
 public:
  Peer(Engine& engine, const Address& address);

  Session& session() { return session_; }
  const Session& session() const { return session_; }
  SendQueue& send_queue() { return send_queue_; }
  Source& source() { return source_; }
  const Source& source() const { return source_; }
  // Itself, unless it has turned out to be another name for that one.
  Peer& real() { return merged_into_ != nullptr ? *merged_into_ : *this; }
  // Whether an operation or a directed receive waits for it.
  bool is_awaited() override;
  void add_to(Waits& waits);

  enum class Parting { kGoodbye, kAsIfDead };
  // For a closing endpoint: cancels what awaits a completion, sends what the program takes for sent, and ends
  // the session.
  void wind_down(Parting parting = Parting::kGoodbye);
  bool is_winding_down() const { return state_ >= State::kWindingDown; }
  // After that: whether the lane has yet to let go of the program's memory.
  bool is_reading() { return !receiver_.is_idle() || send_queue_.requests().count(SendRequest::kDirect) > 0; }

 private:
  enum class State {
    kOpen,
    kInMessage,  // a streamed one has begun to arrive
    kWindingDown,
    kHasSaidSo
  };

  void on_frame(Bytes frame) override;
  void on_any_frame(Bytes frame);
  bool on_message(const Message& message);
  void count_request(uint8_t flags);
  void prefetch_receives();
  bool on_request(Bytes frame);
  bool on_streamed(const MessageHeader& header, Bytes body);
  bool on_piece(Bytes frame);
  bool on_control(FrameType type, Bytes frame);
  bool on_answer(Bytes frame);
  bool on_transient(Stripe& stripe, FrameType type, Bytes frame);
  void reject_frame(FrameType type);
  std::byte* place(uint64_t label, size_t length) override { return receiver_.place(label, length); }
  void on_placed(uint64_t label, size_t length) override { receiver_.on_placed(label, length); }
  void on_damaged(uint64_t label) override { receiver_.on_damaged(label); }
  void on_writable() override { scheduler_.run(); }

  void on_rail(Rail& rail) override { stripes_.add(rail); }
  void on_rail_frame(Rail& rail, Bytes frame) override;
  void on_rail_writable(Rail& rail) override { stripes_.of(rail).scheduler.run(); }
  void on_rail_lost(Rail& rail, const StreamEnd& end) override;

  void schedule_answers() { scheduler_.add_answers(*this); }
  bool send_waiting() override;
  bool renew_credit();
  void leave_if_done();

  size_t unsent() const override { return send_queue_.owed() + control_.size(); }
  std::array<Transit, 2> bulk_transits() const override { return {sender_.transit(), receiver_.transit()}; }
  bool needs_link() const override { return scheduler_.has_jobs() || !receiver_.is_idle(); }
  bool is_serving() const override { return sender_.is_serving(); }
  void on_connected(OpeningCredit credit) override;
  void on_interrupted(const StreamEnd& end) override;
  void on_resumed() override;
  void on_unreachable(Status cause) override;
  void on_merged(Session& other) override;
  void on_ended() override;
  void fail_directed_receives();
  void record(PeerEvent::Type type, Status cause);

  Engine& engine_;
  ReceiveQueue& receive_queue_;
  State state_ = State::kOpen;
  uint64_t accepted_ = 0;  // requests
  bool owes_ack_ = false;
  size_t prefetched_ = 0;       // the frames that are still to come of those that it has looked ahead at
  bool has_lost_link_ = false;  // as the program has been told
  Peer* merged_into_ = nullptr;

  // Each uses only those before it.
  Session session_;
  ProtocolTable protocols_{session_.params()};
  Stripes stripes_{session_, Callback<>::to<&Peer::leave_if_done>(this)};
  Scheduler& scheduler_ = stripes_.own().scheduler;
  ControlQueue& control_ = stripes_.own().control;
  RendezvousSender sender_;
  RendezvousReceiver receiver_;
  SendQueue send_queue_;
  RmaTarget target_;
  Source source_;
  StreamedReceiver streamed_{receive_queue_, session_.buffers()};
  Task renew_entries_{Callback<>::to<&Grant::fall_due>(&source_.grant())};
};

}  // namespace tether
