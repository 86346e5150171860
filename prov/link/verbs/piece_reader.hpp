// Puts the pieces that a verbs link receives together, and gives a busy peer an inbox ring.
#pragma once

#include "link/stream.hpp"
#include "link/verbs/piece_writer.hpp"

namespace tether {

class PieceReader : boost::noncopyable {
 public:
  // Until a side has admitted the other, it lets only hellos through, and opens no memory.
  enum class Admission { kNone, kOfThePeer, kMutual };

  PieceReader(Nic& nic, PieceWriter& writer) : nic_(nic), writer_(writer) {}

  Admission admission() const { return admission_; }
  void admit_peer() { admission_ = Admission::kOfThePeer; }

  // False for what no honest peer sends.
  bool take_piece(const ibv_wc& completion, Bytes buffer, FrameSink& sink);
  // Every Queues::kTick. Gives whether anything has come since the last.
  bool on_tick();

 private:
  bool on_piece(const PieceHeader& header, Bytes bytes, FrameSink& sink);
  bool on_frame_piece(Bytes bytes, bool has_more, FrameSink& sink);
  void offer_ring();

  Nic& nic_;
  PieceWriter& writer_;
  Admission admission_ = Admission::kNone;
  std::vector<std::byte> incoming_;  // the pieces so far of a long frame
  uint32_t pieces_ = 0;              // since the last tick
  uint32_t slack_ticks_ = 0;         // in a row, in which the peer hardly used its ring
  std::optional<InboxRing> ring_;
};

}  // namespace tether
