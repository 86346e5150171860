// A sender's pool for long frames, shared by all of its links so that a pair of endpoints costs little.
//
// Frames are packed into one chunk after another. A chunk is free again when every reader has passed the
// records that point into it. A link that can get no chunk uses its own reserve, so no reader waits for
// another.
#pragma once

#include <vector>

#include "base/list.hpp"
#include "link/shm/ring.hpp"

namespace tether {

class ChunkPool {
 public:
  static constexpr size_t kMostHolds = 16;
  using Chunks = boost::container::static_vector<uint32_t, kMostHolds>;

  // One link's share.
  class Holder {
   public:
    Holder(ChunkPool& pool, RingWriter& ring) : pool_(pool), ring_(ring) {}

    // The offset of `length` bytes, a multiple of a line, for the one-slot record that is published next.
    // Nothing only while this link's own reader has yet to pass earlier ones.
    std::optional<uint32_t> allocate(size_t length);
    bool has_room_for(size_t length);
    // For when the reader is gone.
    void release_all();
    // For a link that ends while its reader may read on. They stay taken until they are dropped.
    Chunks hand_over_unread();

   private:
    friend class ChunkPool;

    struct Hold {
      uint32_t chunk;
      uint32_t until;  // the ring position after the last record that points into it
    };

    bool take_chunk(size_t length);
    bool is_in_reserve() const { return !holds_.empty() && holds_.back().chunk == kReserve; }
    void release_consumed();
    bool may_hold_another() const;

    ChunkPool& pool_;
    RingWriter& ring_;
    boost::container::static_vector<Hold, kMostHolds> holds_;  // oldest first; the reserve is held alone
    size_t reserve_filled_ = 0;
    ListHook hook_;
  };

  ChunkPool();

  void drop(uint32_t chunk);

 private:
  // The number under which a link holds its reserve.
  static constexpr uint32_t kReserve = kChunks;

  bool is_short() const { return free_.size() < kChunks / 2; }
  bool start_chunk();

  std::array<uint32_t, kChunks> references_{};  // holds, plus one while it is being filled
  std::vector<uint32_t> free_;                  // used from the back, where the warm ones are
  std::optional<uint32_t> filling_;
  size_t filled_ = kChunkBytes;
  List<Holder, &Holder::hook_> holders_;
};

}  // namespace tether
