// A link over one queue pair: frames in pieces, and one-sided reads.
#pragma once

#include "base/pool.hpp"
#include "link/verbs/inbox_ring.hpp"
#include "link/verbs/queue_pair.hpp"

namespace tether {

class VerbsLink final : public Link, public QueueMember {
 public:
  VerbsLink(std::unique_ptr<QueuePair> pair, LinkSink& sink);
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
  void send_hello(const WireHello& hello) { queue(PieceKind::kFrame, bytes_of(hello)); }
  // Once the peer is admitted. Until then it can reach no memory.
  Status hand_to(LinkSink& sink);

  Posted send(Bytes header, Iov payload) override;
  Posted send_ref(uint64_t label, Bytes payload, Token token) override;
  RemoteKey expose(Bytes memory, MemoryRegion* known) override;
  void revoke(const RemoteKey& key) override;
  Posted read(const RemoteRead& read, Token token) override;
  void stop_reading() override;
  // Here `last_frame` may be empty.
  void close(Bytes last_frame) override;
  void abort() override;
  void sever() override { end(Status(FI_ECONNABORTED)); }

 private:
  enum class State { kUnconnected, kListening, kOpen, kClosing, kDraining, kEnded };

  // What has been accepted, and is not all on the send queue yet.
  struct Outgoing {
    PieceKind kind;
    std::vector<std::byte> bytes;
    size_t posted = 0;
    bool is_last = false;
  };

  struct QueuedRead {
    RemoteRead read;
    Token token;
    Registration registration;  // null for a short one, which goes through a buffer
  };

  // In link.cpp: the life of the link.
  bool is_sending() const { return state_ == State::kOpen || state_ == State::kClosing; }
  void on_sent(const ibv_wc& completion) override;
  void on_room() override;
  void on_tick() override;
  void on_fault(Status cause) override { end(cause); }
  void probe_if_due(bool has_sent, bool has_received);
  void end(Status status);
  void destroy_pair();
  void report_end();

  // In sending.cpp.
  Posted accept(PieceKind kind, Bytes header, Iov payload);
  Posted refuse();
  void queue(PieceKind kind, Bytes bytes);
  bool pump();
  bool has_room();
  void post(const ibv_send_wr& request, QueuePair::Work work);
  void post_piece(PieceKind kind, Bytes header, Iov payload, bool has_more, bool is_signalled);
  void post_read(QueuedRead read);
  void finish_read(QueuePair::Work& work, Status status);
  void report_unread();

  // In receiving.cpp.
  void on_received(const ibv_wc& completion, Bytes buffer) override;
  // These give false for what no honest peer sends.
  bool take_piece(const ibv_wc& completion, Bytes buffer);
  bool on_piece(const PieceHeader& header, Bytes bytes);
  bool on_frame_piece(Bytes bytes, bool has_more);
  void offer_ring();
  void review_ring(uint32_t pieces);
  void drop_ring();

  LinkSink* sink_;
  std::shared_ptr<void> kept_until_heard_;
  State state_ = State::kUnconnected;
  Status end_status_;
  bool is_delivering_ = true;
  bool is_admitted_ = false;
  bool has_admitted_us_ = false;  // the peer has, so that a probe may be a write
  bool owes_writable_ = false;
  bool is_verifying_ = false;
  bool has_marker_ = false;
  bool last_was_frame_ = false;

  boost::container::deque<Outgoing> outgoing_;
  boost::container::deque<QueuedRead> reads_;
  std::vector<Token> unread_;  // reads that will not be posted
  std::optional<PeerRing> peer_ring_;
  std::vector<std::byte> incoming_;  // the pieces so far of a long frame

  // Since the last tick.
  bool has_sent_ = false;
  uint32_t pieces_received_ = 0;
  // In a row.
  uint32_t quiet_ticks_ = 0;
  uint32_t slack_ticks_ = 0;    // in which the peer hardly used its ring
  uint32_t waiting_ticks_ = 0;  // in a state that must not last

  // The device lets go of these when `pair_` is destroyed, so that comes first.
  Pool<Window> exposures_;
  std::unique_ptr<InboxRing> ring_;
  bool may_offer_ring_ = true;
  List<Window, &Window::unbound_hook> unbound_;
  std::unique_ptr<QueuePair> pair_;

  Task report_unread_{Callback<>::to<&VerbsLink::report_unread>(this)};
  Task report_end_{Callback<>::to<&VerbsLink::report_end>(this)};
};

}  // namespace tether
