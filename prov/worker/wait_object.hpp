// The wait object of a queue or a counter, and the pace of a call that blocks on it.
#pragma once

#include <rdma/fi_eq.h>

#include <atomic>
#include <mutex>
#include <optional>

#include "base/thread.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// The pace of a blocking call: it spins for a moment, since sleeping and waking cost several microseconds.
// From then on signals get in only while it rests, so that it misses none.
class Patience {
 public:
  // Negative is for ever.
  explicit Patience(int timeout_ms);

  bool has_run_out() const { return now() >= deadline_; }
  bool is_spinning() const { return now() < spin_until_; }
  // Whether a signal handler has run in rest().
  bool was_interrupted() const { return was_interrupted_; }

  // Between two polls, with no lock held. It sleeps until `fd` is readable, or only yields if that is
  // negative. This is the one place where a blocking call can be cancelled.
  void rest(int fd);

 private:
  Time deadline_;
  Time spin_until_;
  std::optional<BlockedSignals> blocked_;
  bool was_interrupted_ = false;
};

// The kinds that sleep are an epoll descriptor. It is readable when that of one of its event loops is, and
// from signal() until the next arm(). Any thread may call anything here, whatever lock it holds.
class WaitObject {
 public:
  // FI_ENOSYS for a kind that we do not offer.
  Status open(fi_wait_obj kind);
  bool may_block() const { return kind_ != FI_WAIT_NONE; }
  bool has_fd() const { return epoll_.valid(); }
  // FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument) const;

  // The caller holds the lock of the loop's worker.
  Status add(EventLoop& loop);
  void remove(EventLoop& loop);

  // Says that somebody is about to sleep. False if it has no descriptor, or if threads that it has woken are
  // not all back yet: they need the descriptor to stay readable.
  bool arm();
  // Relaxed: a caller that acts on it holds a worker's lock, which the sleeper takes after arm().
  bool is_armed() const { return is_armed_.load(std::memory_order_relaxed); }
  // Ends the sleep of all who have armed it.
  void wake();
  // It takes no lock, so that a signal handler may call it.
  void signal() const;

  // Calls `is_done` until it gives true, and between calls sleeps if `try_wait` gives true. False if the time
  // runs out.
  template <class IsDone, class TryWait>
  bool wait(Patience& patience, IsDone is_done, TryWait try_wait) {
    while (!is_done()) {
      if (patience.has_run_out()) return false;
      if (patience.is_spinning()) continue;
      const Sleeper sleeper(*this);
      patience.rest(sleeper.may_sleep() && try_wait() ? epoll_.get() : -1);
    }
    return true;
  }

 private:
  // Counts a thread of the application from before it arms until it is back.
  class Sleeper : boost::noncopyable {
   public:
    explicit Sleeper(WaitObject& object);
    ~Sleeper();

    bool may_sleep() const { return is_counted_; }

   private:
    WaitObject& object_;
    bool is_counted_;
  };

  Status watch(int other);

  fi_wait_obj kind_ = FI_WAIT_NONE;
  Fd epoll_;
  Fd event_;
  // It guards the rest, and comes after every other lock.
  std::mutex mutex_;
  std::atomic<bool> is_armed_ = false;
  uint32_t sleepers_ = 0;
  bool is_rousing_ = false;
};

}  // namespace tether
