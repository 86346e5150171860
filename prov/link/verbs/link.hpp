// The life of a link over one queue pair: connecting, probing a quiet peer, and draining at the end.
#pragma once

#include "link/verbs/lane.hpp"
#include "link/verbs/piece_reader.hpp"

namespace tether {

class VerbsLink final : public Stream, public QueueMember {
 public:
  VerbsLink(std::unique_ptr<QueuePair> pair, StreamSink& sink);
  ~VerbsLink() override;

  const QueuePairAddress& address() const { return pair_->address(); }
  Nic& nic() const { return pair_->nic(); }

  // The side that connects last speaks first. The other sends nothing until then, since a queue pair that is
  // not connected yet looks like a dead one.
  enum class Turn { kFirst, kSecond };
  Status connect(const QueuePairAddress& peer, Turn turn);
  // Asks for on_writable() once the peer's device has acknowledged something.
  void verify_path();
  void keep_until_heard(std::shared_ptr<void> kept) { kept_until_heard_ = std::move(kept); }
  WorkCounts& counts() const { return pair_->counts(); }
  // It is never refused.
  void send_hello(const WireHello& hello) { writer_.queue(PieceKind::kFrame, bytes_of(hello)); }
  // Once the peer is admitted. Until then it can reach no memory.
  Status hand_to(StreamSink& sink);
  // Closes once the peer has all that was sent. `last_frame` may be empty.
  void close_after(Bytes last_frame);

  std::byte* reserve(FrameKind kind, size_t head, size_t payload) override;
  Posted commit(Iov payload, Loan loan) override;
  void close(Arrivals arrivals) override;

 private:
  enum class State {
    kUnconnected,
    kListening,  // the peer speaks first
    kOpen,
    kClosing,
    kHalted,    // it waits for room to post the drain marker
    kDraining,  // it waits for the marker's completion
    kEnded
  };
  // When the sink is to get on_writable().
  enum class Writable { kNotOwed, kWithRoom, kOnceAcknowledged };

  void enter(State state);
  void on_received(const ibv_wc& completion, Bytes buffer) override;
  void on_sent(const ibv_wc& completion) override;
  void on_room() override;
  void on_tick() override;
  void signal() override;
  const PortAddress& port() const override { return pair_->port(); }
  void on_fault(Status cause) override { end(cause); }
  void probe_if_due(bool has_received);
  void probe();
  void end(Status status);
  void destroy_pair();
  void report_end();

  StreamSink* sink_;
  std::shared_ptr<void> kept_until_heard_;
  State state_ = State::kUnconnected;
  Writable writable_ = Writable::kNotOwed;
  Arrivals arrivals_ = Arrivals::kDeliver;
  bool is_lanes_turn_ = false;
  Status end_status_;
  uint32_t quiet_ticks_ = 0;  // in a row
  uint32_t ticks_in_state_ = 0;
  // Of the frame that is reserved.
  FrameKind kind_{};
  size_t head_ = 0;
  std::array<std::byte, kLargestLastFrame> last_frame_;

  std::unique_ptr<QueuePair> pair_;
  PieceWriter writer_{*pair_, *this};
  PieceReader reader_{pair_->nic(), writer_};
  VerbsLane own_lane_{*pair_, writer_};
  Task report_end_{Callback<>::to<&VerbsLink::report_end>(this)};
};

}  // namespace tether
