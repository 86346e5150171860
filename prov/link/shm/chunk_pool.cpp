// A sender's pool for long frames, shared by all of its links so that a pair of endpoints costs little.
#include "link/shm/chunk_pool.hpp"

#include <numeric>

namespace tether {

ChunkPool::ChunkPool() : free_(kChunks) { std::iota(free_.rbegin(), free_.rend(), 0); }

bool ChunkPool::start_chunk() {
  if (is_short()) {
    for (auto next = holders_.begin(); next != holders_.end();) (next++)->release_consumed();
  }
  if (filling_) drop(*filling_);
  filling_.reset();
  filled_ = kChunkBytes;
  if (free_.empty()) return false;
  filling_ = free_.back();
  free_.pop_back();
  references_[*filling_] = 1;
  filled_ = 0;
  return true;
}

void ChunkPool::drop(uint32_t chunk) {
  if (chunk != kReserve && --references_[chunk] == 0) free_.push_back(chunk);
}

std::optional<uint32_t> ChunkPool::Holder::allocate(size_t length) {
  if (is_in_reserve()) release_consumed();
  if (!is_in_reserve() && !take_chunk(length)) {
    if (!holds_.empty()) return std::nullopt;
    holds_.push_back({kReserve, 0});
    reserve_filled_ = 0;
  }
  size_t& filled = is_in_reserve() ? reserve_filled_ : pool_.filled_;
  if (filled + length > kChunkBytes) return std::nullopt;
  holds_.back().until = ring_.position() + 1;
  return static_cast<uint32_t>(holds_.back().chunk * kChunkBytes + std::exchange(filled, filled + length));
}

// At worst, each frame fills just over half of a chunk.
bool ChunkPool::Holder::has_room_for(size_t length) {
  const auto has_room = [&] { return holds_.size() + 2 * length / kChunkBytes + 1 < kMostHolds; };
  if (!has_room()) release_consumed();
  return has_room() && !pool_.is_short();
}

// Makes the newest hold one on the chunk that is being filled, with room for `length` bytes.
bool ChunkPool::Holder::take_chunk(size_t length) {
  const bool has_room = pool_.filled_ + length <= kChunkBytes;
  if (has_room && !holds_.empty() && holds_.back().chunk == pool_.filling_) return true;
  release_consumed();
  if (!may_hold_another() || (!has_room && !pool_.start_chunk())) return false;
  holds_.push_back({*pool_.filling_, 0});
  ++pool_.references_[*pool_.filling_];
  if (!hook_.is_linked()) pool_.holders_.push_back(*this);
  return true;
}

// Readers that have stopped can keep half of the pool between them, and after that one chunk each.
bool ChunkPool::Holder::may_hold_another() const {
  return holds_.size() < (pool_.is_short() ? 1 : kMostHolds);
}

void ChunkPool::Holder::release_consumed() {
  if (holds_.empty()) return;
  const uint32_t unread = ring_.position() - ring_.refresh_consumed();
  auto hold = holds_.begin();
  for (; hold != holds_.end() && ring_.position() - hold->until >= unread; ++hold) pool_.drop(hold->chunk);
  holds_.erase(holds_.begin(), hold);
  if (holds_.empty()) hook_.unlink();
}

ChunkPool::Chunks ChunkPool::Holder::hand_over_unread() {
  release_consumed();
  Chunks chunks;
  for (const Hold& hold : std::exchange(holds_, {})) chunks.push_back(hold.chunk);
  hook_.unlink();
  return chunks;
}

void ChunkPool::Holder::release_all() {
  for (const Hold& hold : holds_) pool_.drop(hold.chunk);
  holds_.clear();
  hook_.unlink();
}

}  // namespace tether
