// A worker's event loop: sockets, timers, deferred work, and memory that has to be polled.
#include "worker/event_loop.hpp"

#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>

namespace tether {

// A socket that had this many inputs in a row is read directly, and the others less often.
constexpr uint32_t kFavouriteStreak = 16;
constexpr uint32_t kFavouritePeriod = 32;

bool set_timer_fd(int timer, Time due) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(due);
  const itimerspec once{{}, {seconds.time_since_epoch().count(), (due - seconds).count()}};
  return timerfd_settime(timer, TFD_TIMER_ABSTIME, &once, nullptr) == 0;
}

Status Watch::want(uint32_t events) {
  if (events == events_) return {};
  if (loop_.favourite_ == this && !loop_.drop_favourite()) return Status::from_errno();
  epoll_event event{events, {.ptr = this}};
  if (epoll_ctl(loop_.epoll_.get(), events_ == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, fd(), &event) != 0) {
    return Status::from_errno();
  }
  events_ = events;
  return {};
}

void Watch::stop() {
  if (std::exchange(events_, 0) == 0) return;
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, fd(), nullptr);
  loop_.forget(*this);
}

Fd Watch::release() {
  stop();
  return std::move(socket_);
}

// A poll is no cancellation point. Disabling cancellation is too slow for a poll of memory alone, so each
// part that may make a system call does it for itself.
void EventLoop::finish_poll() {
  if (const int64_t tick = kernel_tick(); tick != tick_) [[unlikely]]
    on_tick(tick);
  const auto polls = static_cast<uint32_t>(quick_polls_ >= 0 ? std::max(kQuickPolls - quick_polls_, 1) : 1);
  const bool is_cold_turn = polls_until_sockets_ <= polls;
  polls_until_sockets_ = is_cold_turn ? kColdPeriod : polls_until_sockets_ - polls;
  ++passes_;
  if (is_cold_turn || sockets_overdue_ || warm_passes_ > 0 || polled_.empty()) [[unlikely]]
    poll_sockets_if_due();
  if (!ready_.empty()) [[unlikely]]
    run_tasks();
  const bool is_watched = is_served_ || has_sleepers();
  if (is_watched) [[unlikely]]
    arm_for_sleepers();
  quick_polls_ = is_watched || sockets_overdue_ || warm_passes_ > 0 || !ready_.empty() ? kBusy : kQuickPolls;
}

void EventLoop::on_tick(int64_t tick) {
  const NoCancellation no_cancellation;
  tick_ = tick;
  sockets_overdue_ = true;
  for (Polled& polled : polled_) polled.tick();
}

void EventLoop::poll_sockets_if_due() {
  const bool is_overdue = std::exchange(sockets_overdue_, false);
  if (warm_passes_ > 0 && !poll_warm_sockets() && !is_overdue) return;
  poll_sockets();
  if (!timers_.empty()) wake_timers();
}

// True if the others are due.
bool EventLoop::poll_warm_sockets() {
  if (--warm_passes_ == 0 && !drop_favourite()) warm_up();
  if (favourite_ == nullptr) return true;
  const NoCancellation no_cancellation;
  favourite_->handler_(EPOLLIN);
  return passes_ % kFavouritePeriod == 0;
}

// Each segment for a socket in an epoll set costs its sender a callback, so the favourite leaves the set,
// unless somebody may sleep on it.
void EventLoop::note_input(Watch& watch) {
  warm_up();
  if (&watch == favourite_) return;
  drop_favourite();
  input_streak_ = std::exchange(last_input_, &watch) == &watch ? input_streak_ + 1 : 1;
  if (input_streak_ < kFavouriteStreak || favourite_ != nullptr || watch.events_ != EPOLLIN) return;
  favourite_ = &watch;
  favourite_is_unlisted_ =
      !may_be_watched_ && !is_served_ && epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, watch.fd(), nullptr) == 0;
}

// False if epoll has no room for it, and it must be read directly for longer.
bool EventLoop::drop_favourite() {
  if (favourite_ == nullptr) return true;
  epoll_event event{favourite_->events_, {.ptr = favourite_}};
  if (favourite_is_unlisted_ && epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, favourite_->fd(), &event) != 0)
    return false;
  favourite_ = nullptr;
  input_streak_ = 0;
  return true;
}

void EventLoop::poll_sockets() {
  // Unlike libc's function, the bare system call is no cancellation point. A simulator's loop has no sockets.
  const long count =
      epoll_.valid() ? syscall(SYS_epoll_pwait, epoll_.get(), events_.data(), kBatch, 0, nullptr, 0) : 0;
  if (count <= 0) return;
  const NoCancellation no_cancellation;
  batch_ = std::span(events_).first(static_cast<size_t>(count));
  for (const epoll_event& event : batch_) {
    if (event.data.ptr != nullptr) static_cast<Watch*>(event.data.ptr)->handler_(event.events);
  }
  batch_ = {};
}

void EventLoop::forget(Watch& watch) {
  for (epoll_event& event : batch_) {
    if (event.data.ptr == &watch) event.data.ptr = nullptr;
  }
  if (last_input_ == &watch) last_input_ = nullptr;
  if (favourite_ == &watch) favourite_ = nullptr;
}

void EventLoop::at(Time due, Task& task) {
  task.cancel();
  task.due_ = due;
  timers_.insert(task);
  if (between_polls_with_sleepers_) set_alarm(due);
}

void EventLoop::wake_timers() {
  const Time time = now();
  while (!timers_.empty() && timers_.begin()->due_ <= time) {
    Task& task = *timers_.begin();
    task.cancel();
    ready_.push_back(task);
  }
}

void EventLoop::run_tasks() {
  const NoCancellation no_cancellation;
  // Tasks that are asked for from here on wait for the next poll, so one that renews itself cannot spin.
  running_.splice(running_.end(), ready_);
  try {
    while (!running_.empty()) {
      Task& task = running_.front();
      running_.pop_front();
      task.work_();
    }
  } catch (...) {
    ready_.splice(ready_.begin(), running_);
    throw;
  }
}

Status EventLoop::allow_sleep() {
  if (alarm_) return {};
  Fd timer(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
  if (!timer.valid()) return Status::from_errno();
  const Status status =
      alarm_.emplace(*this, std::move(timer), Callback<uint32_t>::to<&EventLoop::on_alarm>(this))
          .want(EPOLLIN);
  if (!status.ok()) alarm_.reset();
  return status;
}

Status EventLoop::allow_watching() {
  may_be_watched_ = true;
  return drop_favourite() ? allow_sleep() : Status::from_errno();
}

bool EventLoop::add(Sleeper& sleeper) {
  const Time due = prepare_to_sleep();
  if (due == kAtOnce) return false;
  set_alarm(due);
  sleepers_.push_back(sleeper);
  return true;
}

bool EventLoop::wake_sleepers() {
  const bool had_any = has_sleepers();
  sleepers_.clear_and_dispose([](Sleeper* sleeper) { sleeper->wake(); });
  return had_any;
}

Time EventLoop::prepare_to_sleep() {
  between_polls_with_sleepers_ = true;
  look_at_every_socket();
  if (!ready_.empty() || (favourite_is_unlisted_ && !drop_favourite())) return kAtOnce;
  Time due = next_due();
  for (Polled& polled : polled_) due = std::min(due, polled.prepare_to_sleep());
  return due;
}

// An alarm that is set too early only costs a poll, so it is never moved back.
void EventLoop::set_alarm(Time due) {
  if (due >= alarm_due_) return;
  alarm_due_ = due;
  if (alarm_) set_timer_fd(alarm_->fd(), due);  // a simulator's loop has none
}

void EventLoop::on_alarm(uint32_t /*events*/) {
  uint64_t expirations = 0;
  if (read(alarm_->fd(), &expirations, sizeof expirations) > 0) alarm_due_ = kNever;
}

}  // namespace tether
