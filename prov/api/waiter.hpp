// The endpoints behind a queue or a counter: polling them, and sleeping until one has work.
#pragma once

#include <rdma/fi_eq.h>

#include <vector>

#include "engine/completion.hpp"
#include "link/reactor.hpp"

namespace tether {

// An epoll descriptor that is also readable from signal() until clear().
class WaitDescriptor {
 public:
  Status open();
  bool is_open() const { return epoll_.valid(); }
  int fd() const { return epoll_.get(); }

  Status add(int other);
  void remove(int other);
  void signal();
  void clear();
  // It may return early.
  void sleep_until(Time deadline) const;

 private:
  Fd epoll_;
  Fd event_;
};

// The owner's lock guards it.
class Waiter {
 public:
  // FI_ENOSYS for a kind that we do not offer.
  Status open(fi_wait_obj kind);
  bool may_block() const { return kind_ != FI_WAIT_NONE; }
  const WaitDescriptor& descriptor() const { return descriptor_; }
  // FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument) const;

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
  // Needs no lock. The caller has set a flag that sleepers check after arming.
  void interrupt() { descriptor_.signal(); }

 private:
  fi_wait_obj kind_ = FI_WAIT_NONE;
  WaitDescriptor descriptor_;
  std::vector<Reactor*> reactors_;
  bool armed_ = false;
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
