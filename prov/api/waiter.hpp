// The endpoints behind a queue or a counter: polling them, and sleeping until one has work.
#pragma once

#include <rdma/fi_eq.h>

#include <optional>
#include <vector>

#include "base/thread.hpp"
#include "engine/completion.hpp"
#include "worker/event_loop.hpp"

namespace tether {

// A wait object. The kinds that sleep are an epoll descriptor, which is readable when one of its event loops'
// is, and from signal() until clear(). It needs no lock.
class WaitDescriptor {
 public:
  // FI_ENOSYS for a kind that we do not offer.
  Status open(fi_wait_obj kind);
  bool may_block() const { return kind_ != FI_WAIT_NONE; }
  bool is_open() const { return epoll_.valid(); }
  // FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument) const;

  // These do nothing unless it is open.
  Status add(EventLoop& loop);
  void remove(EventLoop& loop);
  void signal() const;
  void clear() const;
  // It may return early. It sleeps with the signal mask `mask`, if there is one, and gives false if a signal
  // handler has run.
  bool sleep_until(Time deadline, const sigset_t* mask = nullptr) const;

 private:
  Status watch(int other);

  fi_wait_obj kind_ = FI_WAIT_NONE;
  Fd epoll_;
  Fd event_;
};

// The endpoints of one domain that something waits for. The domain's lock guards it.
class Waiter {
 public:
  Status open(fi_wait_obj kind) { return descriptor_.open(kind); }
  const WaitDescriptor& descriptor() const { return descriptor_; }
  const std::vector<EventLoop*>& loops() const { return loops_; }

  Status attach(EventLoop& loop);
  void detach(EventLoop& loop);
  void poll() {
    for (EventLoop* loop : loops_) loop->poll();
  }

  // From here until wake(), the descriptor turns readable when there is something to poll for. False if
  // there is now, or if there is no descriptor.
  bool arm();
  // The same, and a change of `changes` calls wake().
  bool arm(Waitable& changes) {
    changes.wake_on_change(Callback<>::to<&Waiter::wake>(this));
    return arm();
  }
  void disarm();
  void wake();

  // A thread's sleep on a waiter, unless that is null. Once woken, the descriptor stays readable until every
  // such thread is back.
  class Sleep {
   public:
    explicit Sleep(Waiter* waiter) : waiter_(waiter) {
      if (waiter_ != nullptr) ++waiter_->sleeping_;
    }
    Sleep(const Sleep&) = delete;
    Sleep& operator=(const Sleep&) = delete;
    ~Sleep() {
      if (waiter_ != nullptr && --waiter_->sleeping_ == 0) waiter_->rousing_ = false;
    }

   private:
    Waiter* waiter_;
  };

 private:
  WaitDescriptor descriptor_;
  std::vector<EventLoop*> loops_;
  bool armed_ = false;
  uint32_t sleeping_ = 0;
  bool rousing_ = false;
};

// The pace of a blocking call: it spins for a moment, since sleeping and waking cost several microseconds.
// From then on signals get in only while it rests, so that it misses none. It must outlive the caller's lock.
class Patience {
 public:
  // Negative is for ever.
  explicit Patience(int timeout_ms);

  bool has_run_out() const { return now() >= deadline_; }
  bool is_spinning() const { return now() < spin_until_; }
  // Whether a signal handler has run in rest().
  bool was_interrupted() const { return was_interrupted_; }

  // Between two polls, with no lock held. It sleeps on `armed`, unless that is null. This is the one place
  // where a blocking call can be cancelled.
  void rest(const WaitDescriptor* armed);

 private:
  Time deadline_;
  Time spin_until_;
  std::optional<BlockedSignals> blocked_;
  bool was_interrupted_ = false;
};

}  // namespace tether
