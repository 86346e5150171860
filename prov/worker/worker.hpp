// A worker: one event loop, and one lock over everything that the loop runs.
//
// Endpoints that share a completion queue share a worker, so that one poll serves them all. Threads that use
// different workers never wait for each other. No thread holds the locks of two workers, except at exit.
#pragma once

#include "base/guarded.hpp"
#include "worker/biased_lock.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// Aligned, so that two workers write no common cache line.
class alignas(128) Worker {
 public:
  using Lock = BiasedLock::Guard;
  using Unlocked = BiasedLock::Unlocked;

  static Result<std::shared_ptr<Worker>> open() {
    Fd epoll(epoll_create1(EPOLL_CLOEXEC));
    if (!epoll.valid()) return Status::from_errno();
    return std::make_shared<Worker>(std::move(epoll));
  }
  explicit Worker(Fd epoll) : loop_(std::move(epoll)) {}

  // In a forked child it throws InheritedObject.
  Lock lock() {
    return {mutex_, [this] {
              if (is_left_to_parent_) throw InheritedObject();
            }};
  }
  BiasedLock& mutex() { return mutex_; }
  // For a forked child. Without the bias, every call comes to the check in lock().
  void leave_to_parent() {
    mutex_.reset_after_fork();
    is_left_to_parent_ = true;
  }

  // Linux lets a descriptor be watched through only 100 chains of three epoll sets, and the program may add
  // the third. Relaxed: the limit leaves room for a count that is behind.
  bool is_in_many_wait_objects() const {
    return wait_objects_.load(std::memory_order_relaxed) >= kMostWaitObjects;
  }
  void count_wait_object(int change) { wait_objects_.fetch_add(change, std::memory_order_relaxed); }

  // The rest needs the lock.
  EventLoop& loop() { return loop_; }

  void poll() noexcept {
    if (!has_stopped_) [[likely]]
      poll_even_if_stopped();
  }
  void poll_even_if_stopped() noexcept {
    was_polled_ = true;
    guarded([this] {
      loop_.poll();
      return 0;
    });
  }
  // Whether poll() has run since this was last asked.
  bool take_was_polled() { return std::exchange(was_polled_, false); }
  // For a process that exits: from here on poll() does nothing.
  void stop() { has_stopped_ = true; }
  bool has_stopped() const { return has_stopped_; }

  // After a read that does not block. A program that has spun for a while in vain may be keeping its peer off
  // this core: then this gives true, and the caller lets go of the lock and yields.
  bool should_yield(bool was_fruitful) {
    fruitless_reads_ = was_fruitful ? 0 : fruitless_reads_ + 1;
    if (fruitless_reads_ != kReadsBeforeYield) [[likely]]
      return false;
    fruitless_reads_ = 0;
    return true;
  }

 private:
  static constexpr uint32_t kReadsBeforeYield = 1024;
  static constexpr int kMostWaitObjects = 64;

  BiasedLock mutex_;
  bool is_left_to_parent_ = false;  // changes only in the fork handler
  bool has_stopped_ = false;
  bool was_polled_ = false;
  uint32_t fruitless_reads_ = 0;  // in a row
  std::atomic<int> wait_objects_ = 0;
  EventLoop loop_;
};

}  // namespace tether
