// A worker: one event loop, and one lock over everything that the loop runs.
//
// Endpoints that share a completion queue share a worker, so that one poll serves them all. Threads that use
// different workers never wait for each other. No thread holds the locks of two workers, except at exit.
#pragma once

#include "base/guarded.hpp"
#include "worker/biased_lock.hpp"
#include "worker/event_loop.hpp"
#include "worker/standby.hpp"

namespace tether {

// Aligned, so that two workers write no common cache line.
class alignas(128) Worker {
 public:
  using Lock = BiasedLock::Guard;
  using Unlocked = BiasedLock::Unlocked;

  // Something on it that appends its lines for tether-stat, for as long as it lives.
  struct Resident {
    Callback<bool, std::string&> describe;  // with its waits, or without
    ListHook hook = {};
  };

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

  // A look of the progress thread. The regular looks find it left alone if no poll came between two of them.
  bool is_left_alone(bool is_regular_look);
  bool is_served() const { return attendance() == Attendance::kServed; }

  // The rest needs the lock.
  EventLoop& loop() { return loop_; }
  List<Resident, &Resident::hook>& residents() { return residents_; }

  // The program's.
  void poll() noexcept {
    if (attendance() == Attendance::kPolled || take_back()) [[likely]]
      poll_loop();
  }
  // The same, cut short once `has_found` says true, as a rule. False, with no effect, if the worker has more
  // to do than to poll memory.
  template <class HasFound>
  [[gnu::always_inline]] bool try_poll_quickly(HasFound has_found) noexcept {
    if (attendance() != Attendance::kPolled || !loop_.is_quiet()) return false;
    guarded([&] {
      loop_.poll_memory();
      if (!has_found() || !loop_.may_end_poll()) loop_.finish_poll();
      return 0;
    });
    return true;
  }
  void poll_even_if_stopped() noexcept {
    take_back();
    poll_loop();
  }
  // Within a call that is no sign that the program will poll again.
  void poll_in_passing() noexcept {
    if (!has_stopped()) poll_loop();
  }
  // The progress thread's. It does nothing if the program has come back meanwhile.
  void serve();
  void set_standby(Standby* standby);
  // For a process that exits: from here on poll() and serve() do nothing.
  void stop();
  bool has_stopped() const { return attendance() == Attendance::kStopped; }

  // After a read that does not block. A program that has spun for a while in vain may be keeping its peer off
  // this core: then this gives true, and the caller lets go of the lock and yields.
  bool should_yield(bool was_fruitful) {
    if (may_spin_on(was_fruitful)) [[likely]]
      return false;
    fruitless_reads_ = 0;
    return true;
  }
  // For a caller that cannot yield: false from when that is due.
  bool may_spin_on(bool was_fruitful) {
    fruitless_reads_ = was_fruitful ? 0 : fruitless_reads_ + 1;
    return fruitless_reads_ < kReadsBeforeYield;
  }

 private:
  enum class Attendance : uint8_t {
    kPolled,
    kLookedAt,  // by the progress thread, since the program's last poll
    kWorkLeft,  // by a call since that poll
    kServed,    // by the progress thread, until the program's next poll
    kStopped
  };

  static constexpr uint32_t kReadsBeforeYield = 1024;
  static constexpr int kMostWaitObjects = 64;

  // Relaxed: the lock orders it, but for the step to kLookedAt, which any other may overwrite.
  Attendance attendance() const { return attendance_.load(std::memory_order_relaxed); }
  void set(Attendance attendance) { attendance_.store(attendance, std::memory_order_relaxed); }
  [[gnu::noinline]] bool take_back();
  void on_work_left();
  // False if a lack of memory has cut it short.
  bool poll_loop() noexcept {
    return guarded([this] {
             loop_.poll();
             return 0;
           }) == 0;
  }

  BiasedLock mutex_;
  bool is_left_to_parent_ = false;  // changes only in the fork handler
  std::atomic<Attendance> attendance_ = Attendance::kPolled;
  bool was_needed_ = false;  // a peer has woken the progress thread, since the program's last poll
  Standby* standby_ = nullptr;
  uint32_t fruitless_reads_ = 0;  // in a row
  std::atomic<int> wait_objects_ = 0;
  EventLoop loop_;
  List<Resident, &Resident::hook> residents_;
};

}  // namespace tether
