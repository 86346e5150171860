// How the end of an operation is made known: completion queues and counters.
#pragma once

#include <rdma/fi_eq.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <memory>
#include <span>

#include "base/counter.hpp"
#include "base/status.hpp"
#include "wire/address.hpp"

namespace tether {

struct Completion {
  // The first six are laid out as fi_cq_tagged_entry, of which every CQ format is a prefix.
  void* context = nullptr;
  uint64_t flags = 0;
  size_t length = 0;
  void* buffer = nullptr;
  uint64_t data = 0;
  uint64_t tag = 0;
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  size_t overflow = 0;
  int error = 0;                  // 0 in a success
  const Address* peer = nullptr;  // whom the error is about
};

// Errors keep their place among the successes. It grows rather than overrun.
class CompletionQueue {
 public:
  // Asks for one call when the next entry is written.
  void wake_on_change(Callback<> wake) { wake_ = wake; }
  // For each read that finds entries. A program that always finds its own send completions must still
  // receive; but not while it has much to catch up on, or a peer's remote CQ data could outrun it.
  bool is_poll_due() { return ++reads_ >= kMostReadsWithoutPoll && size() < kLongBacklog; }
  void note_poll() { reads_ = 0; }
  bool empty() const { return head_ == tail_; }
  size_t size() const { return tail_ - head_; }
  size_t ever_written() const { return tail_; }
  const Completion& front() const { return entries_[head_ & mask_]; }

  void pop() {
    if (front().peer != nullptr) peers_.pop_front();
    entries_[head_ & mask_] = {};
    pop_success();
  }
  void pop_success() {
    ++head_;
    ++free_;
  }

  // Takes entries up to the first error, and says how many. Neither it nor `entries` is empty.
  ssize_t pop_successes(std::span<fi_cq_tagged_entry> entries) {
    const Completion* const all = entries_.get();
    const size_t first = head_;
    const size_t end = first + std::min(entries.size(), size());
    size_t next = first;
    for (fi_cq_tagged_entry* entry = entries.data(); all[next & mask_].error == 0;) {
      std::memcpy(entry++, &all[next & mask_], sizeof *entry);
      if (++next == end) break;
    }
    head_ = next;
    const auto taken = static_cast<ssize_t>(next - first);
    free_ += taken;
    return taken;
  }

  // Whether an entry can be reserved without memory.
  bool has_room() const { return free_ > 0; }
  bool has_sleeper() const { return static_cast<bool>(wake_); }
  // For a success while it has room and no sleeper.
  [[gnu::always_inline]] void push_plainly(const Completion& success) {
    --free_;
    append_success(success);
  }

  // It needs no memory while its caller holds a Reservation.
  [[gnu::always_inline]] void push(const Completion& completion) {
    if (--free_ < 0 && size() == capacity()) [[unlikely]]
      grow();
    Completion& entry = entries_[tail_ & mask_];
    entry = completion;
    if (completion.peer != nullptr) [[unlikely]]
      entry.peer = copy_of(*completion.peer);
    ++tail_;
    if (wake_) [[unlikely]]
      std::exchange(wake_, {})();
  }

 private:
  friend class Reservation;

  static constexpr uint32_t kMostReadsWithoutPoll = 16;
  static constexpr size_t kLongBacklog = 4096;

  // A free entry has no trace of an error.
  [[gnu::always_inline]] void append_success(const Completion& success) {
    Completion& entry = entries_[tail_++ & mask_];
    entry.context = success.context;
    entry.flags = success.flags;
    entry.length = success.length;
    entry.buffer = success.buffer;
    entry.data = success.data;
    entry.tag = success.tag;
    entry.source = success.source;
  }

  // The entry may outlive the endpoint. Without memory it goes without the name.
  [[gnu::noinline]] const Address* copy_of(const Address& peer) try {
    return &peers_.emplace_back(peer);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }

  size_t capacity() const { return entries_ ? mask_ + 1 : 0; }

  // For a caller that has taken one too many of `free_`, which a failure gives back.
  [[gnu::noinline]] void grow() {
    const size_t grown = std::max<size_t>(2 * capacity(), 64);
    ++free_;
    auto entries = std::make_unique<Completion[]>(grown);
    for (size_t i = head_; i != tail_; ++i) entries[i & (grown - 1)] = entries_[i & mask_];
    free_ += static_cast<int64_t>(grown - capacity()) - 1;
    entries_ = std::move(entries);
    mask_ = grown - 1;
  }

  std::unique_ptr<Completion[]> entries_;
  size_t mask_ = 0;
  size_t head_ = 0;
  size_t tail_ = 0;
  int64_t free_ = 0;  // neither written nor reserved. An entry that has been written counts twice until its
                      // Reservation ends.
  uint32_t reads_ = 0;
  Callback<> wake_;
  std::list<Address> peers_;
};

// Room for one entry in a queue, which may be null. An operation takes it before it has any effect, so that a
// lack of memory refuses the operation instead of losing its completion.
class Reservation {
 public:
  explicit Reservation(CompletionQueue* queue) : queue_(queue) {
    if (queue != nullptr && --queue->free_ < 0) [[unlikely]]
      queue->grow();
  }
  Reservation(Reservation&& other) noexcept : queue_(std::exchange(other.queue_, nullptr)) {}
  ~Reservation() { give_back(); }

  // For one without a queue, while `queue` has room.
  void renew(CompletionQueue& queue) {
    --queue.free_;
    queue_ = &queue;
  }
  // Writes a success into the room, while the queue has no sleeper. It then has no queue.
  [[gnu::always_inline]] void fill(const Completion& success) {
    std::exchange(queue_, nullptr)->append_success(success);
  }
  void give_back() {
    if (queue_ != nullptr) ++std::exchange(queue_, nullptr)->free_;
  }

 private:
  CompletionQueue* queue_;
};

// How an operation asked to be reported.
struct Report {
  void* context;
  uint64_t flags;   // of the completion
  bool on_success;  // errors are always reported
};

// Where the outcomes of one kind of operation go. Either may be null.
struct Completer {
  CompletionQueue* queue = nullptr;
  Counter* counter = nullptr;

  [[gnu::always_inline]] void write(const Report& report, const Completion& completion) const {
    write_uncounted(report, completion);
    if (counter != nullptr) counter->count(completion.error == 0);
  }

  // For outcomes that carry no message.
  [[gnu::always_inline]] void write_success(const Report& report) const {
    write(report, {.context = report.context, .flags = report.flags});
  }
  void write_failure(const Report& report, Status failure, const Address& peer) const {
    write(report,
          {.context = report.context, .flags = report.flags, .error = failure.error(), .peer = &peer});
  }

  // For news that is not the end of a transfer.
  [[gnu::always_inline]] void write_uncounted(const Report& report, const Completion& completion) const {
    if (queue != nullptr && (report.on_success || completion.error != 0)) queue->push(completion);
  }

  // For a failure that is no news to an application that did not ask for a completion.
  void write_if_wanted(const Report& report, Status failure, const Address& peer) const {
    Completer{report.on_success ? queue : nullptr, counter}.write_failure(report, failure, peer);
  }
};

struct Completers {
  Completer send = {};
  Completer receive = {};
  Completer read = {};
  Completer write = {};
  Completer remote_read = {};
  Completer remote_write = {};

  // Of an operation whose completion has these flags, and that goes through a send queue.
  const Completer& of(uint64_t flags) const {
    if ((flags & FI_SEND) != 0) return send;
    return (flags & FI_WRITE) != 0 ? write : (flags & FI_READ) != 0 ? read : remote_read;
  }

  // A number that changes with every completion.
  uint64_t activity() const {
    uint64_t sum = 0;
    for (const Completer& completer : {send, receive, read, write, remote_read, remote_write}) {
      if (completer.queue != nullptr) sum += completer.queue->ever_written();
      if (completer.counter != nullptr) sum += completer.counter->total();
    }
    return sum;
  }
};

}  // namespace tether
