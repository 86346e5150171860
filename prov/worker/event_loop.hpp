// A worker's event loop: sockets, timers, deferred work, and memory that has to be polled.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <memory>
#include <span>

#include "base/callback.hpp"
#include "base/cancellation.hpp"
#include "base/clock.hpp"
#include "base/fd.hpp"
#include "base/list.hpp"
#include "base/status.hpp"
#include "base/tree.hpp"

namespace tether {

class EventLoop;

// Sets a timerfd to ring once.
bool set_timer_fd(int timer, Time due);

// Work for a later poll. Destroying it cancels it, and it may destroy itself.
class Task {
 public:
  explicit Task(Callback<> work) : work_(work) {}

  bool pending() const { return hook_.is_linked() || timer_hook_.is_linked(); }
  Time due() const { return due_; }
  void cancel() {
    hook_.unlink();
    timer_hook_.unlink();
  }

 private:
  friend class EventLoop;

  struct Due {
    using type = Time;
    Time operator()(const Task& task) const { return task.due_; }
  };

  ListHook hook_;
  TreeHook timer_hook_;
  Callback<> work_;
  Time due_;
};

// A socket, and who is told of its epoll events. Any handler may destroy any Watch.
class Watch : boost::noncopyable {
 public:
  Watch(EventLoop& loop, Fd socket, Callback<uint32_t> handler)
      : loop_(loop), socket_(std::move(socket)), handler_(handler) {}
  ~Watch() { stop(); }

  int fd() const { return socket_.get(); }
  Status want(uint32_t events);
  void stop();
  Fd release();

 private:
  friend class EventLoop;

  EventLoop& loop_;
  Fd socket_;
  Callback<uint32_t> handler_;
  uint32_t events_ = 0;
};

// Shared memory or a completion queue, which raises no event unless it is asked to.
class Polled {
 public:
  virtual void poll() = 0;
  // Every few milliseconds of polling.
  virtual void tick() = 0;
  // Arranges for a socket event to announce new work. Gives the time by which to poll regardless.
  virtual Time prepare_to_sleep() = 0;

 protected:
  ~Polled() = default;

 private:
  friend class EventLoop;
  ListHook hook_;
};

class EventLoop {
 public:
  // One of the program's wait objects, from when it is armed until it has been woken.
  struct Sleeper {
    Callback<> wake;
    ListHook hook;
  };
  explicit EventLoop(Fd epoll) : epoll_(std::move(epoll)) {}

  void poll() {
    between_polls_with_sleepers_ = false;
    poll_memory();
    finish_poll();
  }
  // The two steps of that. While is_quiet(), a caller that has found what it wants after the first may leave
  // the second out, with its look at the clock, if may_end_poll() says so.
  bool is_quiet() const { return quick_polls_ > 0; }
  void poll_memory() {
    for (Polled& polled : polled_) polled.poll();
  }
  bool may_end_poll() { return --quick_polls_ > 0; }
  void finish_poll();
  // Makes the next poll look at every socket, however quiet.
  void look_at_every_socket() {
    sockets_overdue_ = true;
    quick_polls_ = kBusy;
  }
  void poll_everything() {
    look_at_every_socket();
    poll();
  }
  // It changes with each poll while the sockets are warm, and wraps.
  uint32_t passes() const { return passes_; }

  // Runs `task` at the end of this poll; or of the next, if this one has reached its tasks.
  void soon(Task& task) {
    if (!task.pending()) ready_.push_back(task);
    quick_polls_ = kBusy;
    stir();
  }
  void at(Time due, Task& task);
  // When a poll next has a task to run.
  Time next_due() const {
    return !ready_.empty() ? kAtOnce : timers_.empty() ? kNever : timers_.begin()->due_;
  }

  // Once, before anybody sleeps on fd().
  Status allow_sleep();
  // The same for a program, which may watch fd() without saying that it sleeps.
  Status allow_watching();
  // While there is a sleeper, it is readable whenever there is something to poll for.
  int fd() const { return epoll_.get(); }
  // False, and it is not added, if there is something to poll for now. It leaves by unlinking itself.
  bool add(Sleeper& sleeper);
  bool has_sleepers() const { return !sleepers_.empty(); }
  // They leave. False if there was none.
  bool wake_sleepers();
  // Each poll ends with this while there is a sleeper.
  void arm_for_sleepers() { set_alarm(prepare_to_sleep()); }
  bool has_alarm_rung() const { return now() >= alarm_due_; }
  // Says that there is new work for a poll.
  void stir() {
    if (between_polls_with_sleepers_) [[unlikely]]
      set_alarm(kAtOnce);
  }

  // The progress thread counts as a sleeper for as long as it serves this loop.
  bool is_served() const { return is_served_; }
  void hand_to_thread() {
    is_served_ = true;
    quick_polls_ = kBusy;
  }
  void take_from_thread() {
    is_served_ = false;
    ++returns_;
  }
  // How often the program has come back to it.
  uint32_t returns() const { return returns_; }
  bool has_program_stayed_away_since(uint32_t returns) const { return is_served_ && returns_ == returns; }
  void tell_of_work_left(Callback<> on_work_left) { on_work_left_ = on_work_left; }
  // Whether a thread does the work that the program leaves.
  bool has_standby() const { return static_cast<bool>(on_work_left_); }
  // For a call that leaves work for which the program may see no reason to poll.
  void note_work_left() const {
    if (has_standby()) on_work_left_();
  }

  // While there is memory to poll and the sockets are quiet, most polls make no system call.
  void add(Polled& polled) {
    polled_.push_back(polled);
    stir();
  }
  // Not from within its own poll().
  static void remove(Polled& polled) { polled.hook_.unlink(); }
  // Says that a socket is in use, so that an answer is likely.
  void warm_up() {
    warm_passes_ = kWarmPasses;
    quick_polls_ = kBusy;
  }
  // Says that `watch` had input. One that has it all is read directly, which saves an epoll_wait.
  void note_input(Watch& watch);

 private:
  friend class Watch;
  using Tasks = List<Task, &Task::hook_>;
  using Timers = Tree<Task, &Task::timer_hook_, Task::Due>;

  // A spinning process looks at quiet sockets every few tens of microseconds, for under 1% of its time.
  static constexpr uint32_t kColdPeriod = 2048;
  static constexpr uint32_t kWarmPasses = 4096;
  static constexpr int kBatch = 64;
  // One poll in so many is whole.
  static constexpr int kQuickPolls = 16;
  // None is quick while anything but memory waits for a poll.
  static constexpr int kBusy = -1;

  [[gnu::noinline]] void on_tick(int64_t tick);
  [[gnu::noinline]] void poll_sockets_if_due();
  bool poll_warm_sockets();
  bool drop_favourite();
  void poll_sockets();
  void wake_timers();
  void run_tasks();
  void forget(Watch& watch);
  Time prepare_to_sleep();
  void set_alarm(Time due);
  void on_alarm(uint32_t events);

  Fd epoll_;
  List<Polled, &Polled::hook_> polled_;
  Tasks ready_;
  Tasks running_;
  Timers timers_;
  int quick_polls_ = kBusy;  // that are left
  uint32_t polls_until_sockets_ = kColdPeriod;
  int64_t tick_ = 0;
  bool sockets_overdue_ = false;
  uint32_t passes_ = 0;
  uint32_t warm_passes_ = 0;
  Watch* last_input_ = nullptr;
  uint32_t input_streak_ = 0;
  Watch* favourite_ = nullptr;  // only while the sockets are warm
  bool favourite_is_unlisted_ = false;
  std::array<epoll_event, kBatch> events_{};
  std::span<epoll_event> batch_;  // the part of `events_` that is being handled

  List<Sleeper, &Sleeper::hook> sleepers_;
  uint32_t returns_ = 0;
  bool between_polls_with_sleepers_ = false;
  bool may_be_watched_ = false;
  bool is_served_ = false;
  Callback<> on_work_left_;
  std::optional<Watch> alarm_;  // a timerfd
  Time alarm_due_ = kNever;
};

}  // namespace tether
