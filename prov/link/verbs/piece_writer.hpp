// Cuts a verbs link's frames into pieces, and posts all of its work in order.
#pragma once

#include <boost/container/deque.hpp>

#include "link/verbs/inbox_ring.hpp"
#include "link/verbs/queue_pair.hpp"

namespace tether {

class PieceWriter {
 public:
  enum class State {
    kWaiting,  // for the queue pair to connect, or for the peer to speak first
    kOpen,
    kFlushing,  // it takes nothing more
    kStopped
  };

  // `link` hears when there is room again, and when a post fails.
  PieceWriter(QueuePair& pair, QueueMember& link) : pair_(pair), link_(link) {}

  void set_state(State state) { state_ = state; }
  bool is_open() const { return state_ == State::kOpen; }
  bool is_ending() const { return state_ > State::kOpen; }
  // What it has taken and has yet to post.
  size_t backlog() const { return outgoing_.size(); }
  bool holds_frames() const;
  // For one work request. If not, the link's on_room() follows.
  bool has_room();
  // Whether the link's on_room() is to come.
  bool is_in_line() const { return link_.awaits_room(); }
  // For a window's sake. It is then in line.
  bool awaits_empty_queue() const { return awaits_empty_queue_; }
  // If not, room or credit has to come first.
  bool takes_frames() { return outgoing_.empty() && balance_.allows_data() && has_room(); }
  // Whether it has posted anything since this was last asked.
  bool take_has_posted() { return std::exchange(has_posted_, false); }

  // These two are for when it takes frames. The head of one is written in the first, and then the second is
  // called.
  std::byte* next_piece() const { return pair_.queues().send_buffers().at(pair_.queues().next_buffer()); }
  void write(PieceKind kind, size_t head, Iov payload);
  // For the link's own pieces, which are never refused. They are dropped unless it is open.
  void queue(PieceKind kind, Bytes bytes, bool is_signalled = false);
  // It is taken in any state.
  void queue_last(Bytes frame);
  // Posts what waits, as far as it can.
  void flush();
  // These two need room.
  void post(const ibv_send_wr& request, QueuePair::Work work);
  void post_empty_piece() { post_piece(PieceKind::kNothing, 0, false, true); }

  // Each new one is bound ahead of the next piece, which may tell the peer its key.
  Windows& windows() { return windows_; }
  void retire_window(Handle window) {
    windows_.retire(window);
    flush();
  }
  // The peer's inbox ring, while we may write to it.
  std::optional<PeerRing>& peer_ring() { return peer_ring_; }

  // What the peer may use again. Any piece gives it back, and return_what_is_due() makes one if it must.
  CreditAccount& account() { return account_; }
  void return_lines(uint32_t lines) {
    lines_to_return_ = std::min(lines_to_return_ + lines, kInboxRingLines);
  }
  void forget_lines() { lines_to_return_ = 0; }
  void return_what_is_due();
  // What we may use.
  void on_credit(uint32_t credit) { balance_.add(credit); }
  void on_tick();

 private:
  struct Outgoing {
    PieceKind kind;
    std::vector<std::byte> bytes;
    bool is_signalled = false;
    size_t posted = 0;
  };

  bool may_post(PieceKind kind);
  bool may_touch_window();
  void post_piece(PieceKind kind, size_t length, bool has_more, bool is_signalled);

  QueuePair& pair_;
  QueueMember& link_;
  State state_ = State::kWaiting;
  boost::container::deque<Outgoing> outgoing_;
  Windows windows_{pair_.nic().registrar(), pair_.nic().window_quota()};
  std::optional<PeerRing> peer_ring_;
  CreditAccount account_{pair_.queues().credit_pool()};
  CreditBalance balance_;
  uint32_t lines_to_return_ = 0;
  PieceKind latest_kind_ = PieceKind::kNothing;
  bool has_posted_ = false;
  bool awaits_empty_queue_ = false;
};

}  // namespace tether
