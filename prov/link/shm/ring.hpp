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

  // One more one-slot record always fits after this one, for the link's last frame.
  bool has_room(size_t length) {
    const uint32_t end = position_ + slots_for(length) + kKeptFree;
    return end - consumed_ <= capacity_ || end - refresh_consumed() <= capacity_;
  }
  // From here on it has no room.
  void close() { capacity_ = 0; }

  std::byte* next_record() { return record_at(slot_at(position_)); }

  [[gnu::always_inline]] void publish(RecordKind kind, size_t length) {
    Slot& slot = slot_at(position_);
    const uint32_t stamp = position_ + 1;
    unstamped_[position_++ % kRingSlots] = false;
    for (uint32_t i = slots_for(length); i > 1; --i) unstamped_[position_++ % kRingSlots] = true;
    // The reader looks at the next slot at once, and must not take old payload there for a stamp.
    if (unstamped_[position_ % kRingSlots]) [[unlikely]] {
      slot_at(position_).stamp.store(position_, std::memory_order_relaxed);
    }
    slot.shape.store(static_cast<uint32_t>(kind) << 24 | static_cast<uint32_t>(length),
                     std::memory_order_relaxed);
    slot.stamp.store(stamp, std::memory_order_release);  // pairs with RingReader::ready()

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
  struct Record {
    RecordKind kind;
    Bytes bytes;
  };

  RingReader(Ring& ring, Callback<> wake_writer)
      : ring_(ring), wake_writer_(wake_writer), slot_(ring.slots.data()) {}

  // Acquire: pairs with RingWriter::publish().
  bool ready() const { return slot_->stamp.load(std::memory_order_acquire) == position_ + 1; }

  uint32_t position() const { return position_; }

  // Only when ready(). Nothing for a length that would leave the ring.
  std::optional<Record> front() const {
    const uint32_t shape = slot_->shape.load(std::memory_order_relaxed);  // ordered by the stamp
    const size_t length = shape & 0xffffffU;
    if (length > kLongestRecord) return std::nullopt;
    return Record{static_cast<RecordKind>(shape >> 24), {record_at(*slot_), length}};
  }

  // For a copy that looks ahead: the writer is not told.
  void skip(const Record& record) {
    position_ += slots_for(record.bytes.size());
    slot_ = &ring_.slots[position_ % kRingSlots];
  }

  void pop(const Record& record) {
    skip(record);
    if (position_ - published_ >= kBatch) publish();
  }

  // Release: pairs with RingWriter::refresh_consumed().
  void publish() {
    published_ = position_;
    if ((ring_.consumed.exchange(position_, std::memory_order_release) & kAsleep) != 0) wake_writer_();
  }

  // Relaxed: see RingWriter::publish().
  void set_bell(uint64_t bell) { ring_.bell.store(bell, std::memory_order_relaxed); }

 private:
  // With this much held back, the longest record still fits.
  static constexpr uint32_t kBatch = kRingSlots / 4;
  static_assert(kBatch + kLongestRun + 2 <= kRingSlots);

  Ring& ring_;
  Callback<> wake_writer_;
  Slot* slot_;  // at `position_`
  uint32_t position_ = 0;
  uint32_t published_ = 0;
};

}  // namespace tether
