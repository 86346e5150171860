// The endpoints behind a queue or a counter: polling them, and sleeping until one has work.
#include "api/waiter.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <functional>

#include "base/cancellation.hpp"

namespace tether {

using namespace std::chrono_literals;

Status WaitDescriptor::open(fi_wait_obj kind) {
  kind_ = kind;
  if (kind == FI_WAIT_NONE || kind == FI_WAIT_YIELD) return {};
  if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD) return Status(FI_ENOSYS);
  event_ = Fd(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (event_.valid()) epoll_ = Fd(epoll_create1(EPOLL_CLOEXEC));
  return epoll_.valid() ? watch(event_.get()) : Status::from_errno();
}

int WaitDescriptor::control(int command, void* argument) const {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = is_open() ? FI_WAIT_FD : kind_;
    return 0;
  }
  if (!is_open()) return -FI_ENODATA;
  *static_cast<int*>(argument) = epoll_.get();
  return 0;
}

Status WaitDescriptor::watch(int other) {
  epoll_event event{EPOLLIN, {}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, other, &event) == 0 ? Status() : Status::from_errno();
}

Status WaitDescriptor::add(EventLoop& loop) {
  if (!is_open()) return {};
  const Status status = loop.allow_sleep();
  return status.ok() ? watch(loop.fd()) : status;
}

void WaitDescriptor::remove(EventLoop& loop) {
  if (is_open()) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, loop.fd(), nullptr);
}

void WaitDescriptor::signal() const {
  const NoCancellation no_cancellation;
  if (is_open()) eventfd_write(event_.get(), 1);
}

void WaitDescriptor::clear() const {
  eventfd_t count = 0;
  if (is_open()) eventfd_read(event_.get(), &count);
}

bool WaitDescriptor::sleep_until(Time deadline, const sigset_t* mask) const {
  const Duration left = std::clamp<Duration>(deadline - now(), 0s, 1h);
  const timespec timeout{left / 1s, (left % 1s).count()};
  pollfd readable{epoll_.get(), POLLIN, 0};
  return ppoll(&readable, 1, &timeout, mask) >= 0 || errno != EINTR;
}

Status Waiter::attach(EventLoop& loop) {
  if (std::ranges::count(loops_, &loop) > 0) return {};
  wake();  // a sleeper arms again, this time with the newcomer
  if (const Status status = descriptor_.add(loop); !status.ok()) return status;
  loops_.push_back(&loop);
  return {};
}

void Waiter::detach(EventLoop& loop) {
  if (std::erase(loops_, &loop) == 0) return;
  if (armed_) loop.remove_sleeper();
  descriptor_.remove(loop);
}

bool Waiter::arm() {
  if (!descriptor_.is_open() || rousing_) return false;
  const NoCancellation no_cancellation;
  descriptor_.clear();
  if (armed_) return true;
  const auto busy = std::ranges::find_if_not(loops_, &EventLoop::add_sleeper);
  if (busy != loops_.end()) {
    std::for_each(loops_.begin(), busy, std::mem_fn(&EventLoop::remove_sleeper));
    descriptor_.signal();  // another thread may have been about to wake
    return false;
  }
  armed_ = true;
  return true;
}

void Waiter::disarm() {
  if (std::exchange(armed_, false)) std::ranges::for_each(loops_, &EventLoop::remove_sleeper);
}

void Waiter::wake() {
  if (armed_) descriptor_.signal();
  rousing_ = sleeping_ > 0;
  disarm();
}

Patience::Patience(int timeout_ms)
    : deadline_(timeout_ms < 0 ? kNever : now() + std::chrono::milliseconds(timeout_ms)),
      spin_until_(now() + 20us) {}

void Patience::rest(const WaitDescriptor* armed) {
  if (armed == nullptr && is_spinning()) return;
  if (!blocked_) {
    blocked_.emplace();
  } else if (const timespec at_once{}; ppoll(nullptr, 0, &at_once, &blocked_->mask_before()) < 0) {
    // A descriptor that is always readable would keep the sleep below from delivering a signal.
    was_interrupted_ = true;
    return;
  }
  if (armed == nullptr) return std::this_thread::yield();
  if (!armed->sleep_until(deadline_, &blocked_->mask_before())) was_interrupted_ = true;
}

}  // namespace tether
