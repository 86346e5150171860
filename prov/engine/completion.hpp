// Completions, and the queue that holds them until the application reads them.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>
#include <memory>

#include "base/callback.hpp"
#include "base/status.hpp"

namespace tether {

struct Completion {
  // The first six are laid out as fi_cq_tagged_entry, of which every CQ format is a prefix.
  void* context;
  uint64_t flags;
  size_t length;
  void* buffer;
  uint64_t data;
  uint64_t tag;
  fi_addr_t source;
  size_t overflow;
  int error;  // 0 in a success
};

// Something that a thread can sleep on.
class Waitable {
 public:
  // Asks for one call at the next change.
  void wake_on_change(Callback<> wake) { wake_ = wake; }

 protected:
  void changed() {
    if (wake_) [[unlikely]]
      std::exchange(wake_, {})();
  }

 private:
  Callback<> wake_;
};

// Errors keep their place among the successes. It grows rather than overrun.
class CompletionQueue : public Waitable {
 public:
  bool empty() const { return head_ == tail_; }
  const Completion& front() const { return entries_[head_ & (capacity_ - 1)]; }
  void pop() { ++head_; }

  void push(const Completion& completion) {
    if (tail_ - head_ == capacity_) [[unlikely]]
      grow();
    entries_[tail_++ & (capacity_ - 1)] = completion;
    changed();
  }

 private:
  [[gnu::noinline]] void grow() {
    const size_t capacity = std::max<size_t>(2 * capacity_, 64);
    auto entries = std::make_unique_for_overwrite<Completion[]>(capacity);
    for (size_t i = head_; i != tail_; ++i) entries[i & (capacity - 1)] = entries_[i & (capacity_ - 1)];
    entries_ = std::move(entries);
    capacity_ = capacity;
  }

  std::unique_ptr<Completion[]> entries_;
  size_t capacity_ = 0;
  size_t head_ = 0;
  size_t tail_ = 0;
};

// How an operation asked to be reported.
struct Report {
  void* context;
  uint64_t flags;   // of the completion
  bool on_success;  // errors are always reported
};

// Where the completions of one direction of an endpoint go.
class Completer {
 public:
  // Null drops them, as a closing endpoint does.
  void bind(CompletionQueue* queue) { queue_ = queue; }

  void write(const Report& report, const Completion& completion) {
    if (queue_ != nullptr && (report.on_success || completion.error != 0)) queue_->push(completion);
  }

  // For an outcome that carries no message.
  void write(const Report& report, Status status = {}) {
    write(report, {report.context, report.flags, 0, nullptr, 0, 0, FI_ADDR_NOTAVAIL, 0, status.error()});
  }

 private:
  CompletionQueue* queue_ = nullptr;
};

}  // namespace tether
