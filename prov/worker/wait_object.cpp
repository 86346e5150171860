// The wait object of a queue or a counter, and the pace of a call that blocks on it.
#include "worker/wait_object.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "base/cancellation.hpp"

namespace tether {

using namespace std::chrono_literals;

Status WaitObject::open(fi_wait_obj kind) {
  kind_ = kind;
  if (kind == FI_WAIT_NONE || kind == FI_WAIT_YIELD) return {};
  if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD) return Status(FI_ENOSYS);
  event_ = Fd(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (event_.valid()) epoll_ = Fd(epoll_create1(EPOLL_CLOEXEC));
  return epoll_.valid() ? watch(event_.get()) : Status::from_errno();
}

int WaitObject::control(int command, void* argument) const {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = has_fd() ? FI_WAIT_FD : kind_;
    return 0;
  }
  if (!has_fd()) return -FI_ENODATA;
  *static_cast<int*>(argument) = epoll_.get();
  return 0;
}

Status WaitObject::watch(int other) {
  epoll_event event{EPOLLIN, {}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, other, &event) == 0 ? Status() : Status::from_errno();
}

Status WaitObject::add(EventLoop& loop) {
  if (!has_fd()) return {};
  const Status status = loop.allow_watching();
  return status.ok() ? watch(loop.fd()) : status;
}

void WaitObject::remove(EventLoop& loop) {
  if (has_fd()) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, loop.fd(), nullptr);
}

void WaitObject::signal() const {
  const NoCancellation no_cancellation;
  if (has_fd()) eventfd_write(event_.get(), 1);
}

bool WaitObject::arm() {
  const NoCancellation no_cancellation;
  const std::scoped_lock lock(mutex_);
  if (!has_fd() || is_rousing_) return false;
  eventfd_t count = 0;
  eventfd_read(event_.get(), &count);
  is_armed_.store(true, std::memory_order_relaxed);
  return true;
}

void WaitObject::wake() {
  const std::scoped_lock lock(mutex_);
  if (!is_armed_.exchange(false, std::memory_order_relaxed)) return;
  signal();
  is_rousing_ = sleepers_ > 0;
}

WaitObject::Sleeper::Sleeper(WaitObject& object) : object_(object) {
  const std::scoped_lock lock(object.mutex_);
  is_counted_ = !object.is_rousing_;
  if (is_counted_) ++object.sleepers_;
}

WaitObject::Sleeper::~Sleeper() {
  const std::scoped_lock lock(object_.mutex_);
  if (is_counted_ && --object_.sleepers_ == 0) object_.is_rousing_ = false;
}

Patience::Patience(int timeout_ms)
    : deadline_(timeout_ms < 0 ? kNever : now() + std::chrono::milliseconds(timeout_ms)),
      spin_until_(now() + 20us) {}

void Patience::rest(int fd) {
  if (!blocked_) {
    blocked_.emplace();
  } else if (const timespec at_once{}; ppoll(nullptr, 0, &at_once, &blocked_->mask_before()) < 0) {
    // A descriptor that is always readable would keep the sleep below from delivering a signal.
    was_interrupted_ = true;
    return;
  }
  if (fd < 0) return std::this_thread::yield();
  const Duration left = std::clamp<Duration>(deadline_ - now(), 0s, 1h);
  const timespec timeout{left / 1s, (left % 1s).count()};
  pollfd readable{fd, POLLIN, 0};
  if (ppoll(&readable, 1, &timeout, &blocked_->mask_before()) < 0 && errno == EINTR) was_interrupted_ = true;
}

}  // namespace tether
