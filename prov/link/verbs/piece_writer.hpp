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
  // If not, the link's on_room() follows.
  bool has_room();
  // Whether it has posted anything since this was last asked.
  bool take_has_posted() { return std::exchange(has_posted_, false); }

  // Only with room, and no backlog.
  void write(PieceKind kind, Bytes header, Iov payload);
  // For the link's own pieces, which are never refused. They are dropped unless it is open.
  void queue(PieceKind kind, Bytes bytes, bool is_signalled = false);
  // It is taken in any state.
  void queue_last(Bytes frame);
  // Posts the backlog. True when none is left.
  bool flush();
  // These two need room.
  void post(const ibv_send_wr& request, QueuePair::Work work);
  void post_empty_piece() { post_piece(PieceKind::kNothing, {}, {}, false, true); }

  // The window is bound ahead of the next piece, which may tell the peer its key.
  void bind(Window& window) {
    if (window.needs_binding()) unbound_.push_back(window);
  }
  // The peer's inbox ring, while we may write to it.
  std::optional<PeerRing>& peer_ring() { return peer_ring_; }
  // Of our own inbox ring. The next piece gives them back.
  void return_lines(uint32_t lines);
  void forget_lines() { lines_to_return_ = 0; }

 private:
  struct Outgoing {
    PieceKind kind;
    std::vector<std::byte> bytes;
    bool is_signalled = false;
    size_t posted = 0;
  };

  bool bind_next_window();
  void post_piece(PieceKind kind, Bytes header, Iov payload, bool has_more, bool is_signalled);

  QueuePair& pair_;
  QueueMember& link_;
  State state_ = State::kWaiting;
  boost::container::deque<Outgoing> outgoing_;
  List<Window, &Window::unbound_hook> unbound_;
  std::optional<PeerRing> peer_ring_;
  uint32_t lines_to_return_ = 0;
  PieceKind latest_kind_ = PieceKind::kNothing;
  bool has_posted_ = false;
};

}  // namespace tether
