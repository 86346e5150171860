// The two ends of a single-producer ring of records. The reader never writes a slot.
#pragma once

#include "base/callback.hpp"
#include "link/shm/layout.hpp"

namespace tether {

inline constexpr size_t kSlotHeader = offsetof(Slot, bytes);
inline constexpr size_t kLongestRecord = kLongestRun * kLine - kSlotHeader;

constexpr uint32_t slots_for(size_t length) {
  return static_cast<uint32_t>((kSlotHeader + length + kLine - 1) / kLine);
}

inline std::byte* record_at(Slot& slot) { return reinterpret_cast<std::byte*>(&slot) + kSlotHeader; }

class RingWriter {
 public:
  RingWriter(Ring& ring, std::atomic<uint64_t>& doorbell, Callback<> wake_reader)
      : ring_(ring), doorbell_(doorbell), wake_reader_(wake_reader) {}

  // Positions count slots, and wrap.
  uint32_t position() const { return position_; }
  uint32_t consumed() const { return consumed_; }
  uint32_t refresh_consumed() {
    // Acquire: pairs with RingReader::publish(), so the reader is done with what we now overwrite.
    return consumed_ = static_cast<uint32_t>(ring_.consumed.load(std::memory_order_acquire));
  }
  // Asks to be woken when the reader moves on from `consumed`. False if it has already.
  bool sleep_while(uint32_t consumed) {
    return static_cast<uint32_t>(ring_.consumed.fetch_or(kAsleep)) ==
           consumed;  // races with the reader's exchange
  }

  // Null unless the reader is known to have left room for a one-slot record.
  std::byte* ready_record() {
    return position_ + 1 + kKeptFree - consumed_ <= capacity_ ? next_record() : nullptr;
  }
  // One more one-slot record always fits after this one, for the link's last frame.
  bool has_room(size_t length) {
    const uint32_t end = position_ + slots_for(length) + kKeptFree;
    return end - consumed_ <= capacity_ || end - refresh_consumed() <= capacity_;
  }
  // From here on it has no room.
  void close() { capacity_ = 0; }

  std::byte* next_record() { return record_at(slot_at(position_)); }

  [[gnu::always_inline]] void publish(RecordKind kind, size_t length) {
    stamp(kind, length, slots_for(length));
    ring_bell();
  }

  // The two steps of that, for a record of that many slots.
  [[gnu::always_inline]] void stamp(RecordKind kind, size_t length, uint32_t slots) {
    Slot& slot = slot_at(position_);
    const uint32_t stamp = position_ + 1;
    uint32_t next = stamp;
    for (; slots > 1; --slots) unstamped_[next++ % kRingSlots] = true;
    position_ = next;
    // The reader looks at the next slot at once, and must not take old payload there for a stamp.
    if (unstamped_[next % kRingSlots]) [[unlikely]] {
      unstamped_[next % kRingSlots] = false;
      slot_at(next).stamp.store(next, std::memory_order_relaxed);
    }
    slot.shape.store(static_cast<uint32_t>(kind) << 24 | static_cast<uint32_t>(length),
                     std::memory_order_relaxed);
    slot.stamp.store(stamp, std::memory_order_release);  // pairs with RingReader::ready()
  }
  [[gnu::always_inline]] void ring_bell() {
    // No fence orders this load after the stamp; RingPoller allows for a reader that set the bell just now.
    const uint64_t bell = ring_.bell.load(std::memory_order_relaxed);
    // Release: pairs with the exchange that answers the doorbell.
    // A writer of another bell may have rung first, and its socket may lead to a link that has ended.
    if (bell != 0 && (doorbell_.fetch_or(bell, std::memory_order_release) & (kAsleep | bell)) == kAsleep)
        [[unlikely]]
      wake_reader_();
  }

 private:
  // The last frame's slot, and the one after it, whose stamp publish() may have to clear.
  static constexpr uint32_t kKeptFree = 2;

  Slot& slot_at(uint32_t position) { return ring_.slots[position % kRingSlots]; }

  Ring& ring_;
  std::atomic<uint64_t>& doorbell_;
  Callback<> wake_reader_;
  uint32_t position_ = 0;
  uint32_t consumed_ = 0;
  uint32_t capacity_ = kRingSlots;
  std::array<bool, kRingSlots> unstamped_{};  // slots that began no record on their last lap
};

class RingReader {
 public:
  RingReader(Ring& ring, Callback<> wake_writer)
      : ring_(ring), wake_writer_(wake_writer), slot_(ring.slots.data()) {}

  // Acquire: pairs with RingWriter::publish().
  bool ready() const { return slot_->stamp.load(std::memory_order_acquire) == stamp_; }

  uint32_t position() const { return stamp_ - 1; }

  // Only when ready(): the next record's length if it is of this kind, and otherwise more than
  // kLongestRecord. So is a length that would leave the ring.
  uint32_t length_if(RecordKind kind) const {
    return slot_->shape.load(std::memory_order_relaxed) -
           (static_cast<uint32_t>(kind) << 24);  // ordered by the stamp
  }

  // Passes that record. Its bytes stay until the next publish().
  Bytes take(uint32_t length) {
    const Bytes record(record_at(*slot_), length);
    stamp_ += slots_for(length);
    slot_ = &ring_.slots[position() % kRingSlots];
    return record;
  }
  // From here on it is never ready.
  void stop() {
    static Slot blank;
    slot_ = &blank;
    stamp_ = 1;
    batch_end_ = kBatch;
    is_stopped_ = true;
  }

  bool owes_batch() const { return static_cast<int32_t>(stamp_ - batch_end_) > 0; }
  // Release: pairs with RingWriter::refresh_consumed().
  void publish() {
    if (is_stopped_) return;
    batch_end_ = position() + kBatch;
    if ((ring_.consumed.exchange(position(), std::memory_order_release) & kAsleep) != 0) wake_writer_();
  }

  // Relaxed: see RingWriter::publish().
  void set_bell(uint64_t bell) { ring_.bell.store(bell, std::memory_order_relaxed); }

 private:
  // With this much held back, the longest record still fits.
  static constexpr uint32_t kBatch = kRingSlots / 4;
  static_assert(kBatch + kLongestRun + 2 <= kRingSlots);

  Ring& ring_;
  Callback<> wake_writer_;
  // Of the next record.
  Slot* slot_;
  uint32_t stamp_ = 1;
  uint32_t batch_end_ = kBatch;  // the position at which it is to publish
  bool is_stopped_ = false;
};

}  // namespace tether
