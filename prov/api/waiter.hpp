// The endpoints behind a queue or a counter: polling them, and sleeping until one has work.
#pragma once

#include <rdma/fi_eq.h>

#include <vector>

#include "engine/completion.hpp"
#include "link/reactor.hpp"

namespace tether {

// A wait object. The kinds that sleep are an epoll descriptor, which is readable when one of its reactors'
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
  Status add(Reactor& reactor);
  void remove(Reactor& reactor);
  void signal() const;
  void clear() const;
  // It may return early.
  void sleep_until(Time deadline) const;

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
  const std::vector<Reactor*>& reactors() const { return reactors_; }

  Status attach(Reactor& reactor);
  void detach(Reactor& reactor);
  void poll() {
    for (Reactor* reactor : reactors_) reactor->poll();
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
  // Around a thread's sleep. Once woken, the descriptor stays readable until every such thread is back.
  void begin_sleep() { ++sleeping_; }
  void end_sleep() {
    if (--sleeping_ == 0) rousing_ = false;
  }

 private:
  WaitDescriptor descriptor_;
  std::vector<Reactor*> reactors_;
  bool armed_ = false;
  uint32_t sleeping_ = 0;
  bool rousing_ = false;
};

// The pace of a blocking call: it spins for a moment, since sleeping and waking cost several microseconds.
class Patience {
 public:
  // Negative is for ever.
  explicit Patience(int timeout_ms);

  Time deadline() const { return deadline_; }
  bool has_run_out() const { return now() >= deadline_; }
  bool is_spinning() const { return now() < spin_until_; }

 private:
  Time deadline_;
  Time spin_until_;
};

}  // namespace tether
