// A domain's thread, which does the work of each worker that the program has left alone.
#include "worker/progress_thread.hpp"

#include <sys/timerfd.h>

#include <system_error>

#include "base/thread.hpp"

namespace tether {

using namespace std::chrono_literals;

// A fork waits until no thread is serving, so that the child finds no descriptor or library call half made.
// At exit the standby threads end first, since the program's buffers are about to go.
struct ProgressThread::Roll {
  // Both waits have this limit, since a signal handler that has interrupted Tether may be what forks or
  // exits.
  static constexpr Duration kPatience = 100ms;
  // Exit handlers run newest first, so each thread adds one. They cannot be taken back.
  static constexpr int kMostExitHandlers = 32;

  // Never destroyed: an application may close its endpoints from its own exit handlers.
  static Roll& instance() {
    static auto* const roll = new Roll;
    return *roll;
  }

  Roll() {
    pthread_atfork([] { instance().pause(); }, [] { --instance().forks; },
                   [] { instance().forget_parent(); });
  }

  void pause() {
    ++forks;
    const NoCancellation no_cancellation;
    for (const Time limit = now() + kPatience; serving > 0 && now() < limit;)
      std::this_thread::sleep_for(20us);
  }
  void forget_parent() {
    forks = serving = 0;
    std::construct_at(&mutex);
    std::construct_at(&threads);
  }
  void halt_for_exit() {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock.owns_lock() || pid != getpid()) return;
    for (ProgressThread& thread : threads) {
      if (!thread.is_automatic_) thread.halt_by(now() + kPatience);
    }
  }

  // Sequentially consistent: each side raises its own count, and then reads the other's.
  std::atomic<int> forks = 0;
  std::atomic<int> serving = 0;
  std::mutex mutex;  // of the rest
  List<ProgressThread, &ProgressThread::hook_> threads;
  int exit_handlers = 0;
  pid_t pid = 0;  // that they run in
};

Result<std::unique_ptr<ProgressThread>> ProgressThread::start(bool is_automatic) try {
  auto progress = std::make_unique<ProgressThread>(is_automatic);
  epoll_event event{EPOLLIN, {}};
  if (!progress->epoll_.valid() || !progress->timer_.valid()) return Status(FI_EMFILE);
  if (epoll_ctl(progress->epoll_.get(), EPOLL_CTL_ADD, progress->timer_.get(), &event) != 0)
    return Status::from_errno();
  progress->stat_port_.emplace(progress->epoll_.get(),
                               std::bind_front(&ProgressThread::describe, progress.get()));
  Roll& roll = Roll::instance();
  const std::scoped_lock lock(roll.mutex);
  progress->thread_ = start_thread("tether", Callback<>::to<&ProgressThread::run>(progress.get()));
  roll.threads.push_back(*progress);
  roll.pid = getpid();
  if (roll.exit_handlers < Roll::kMostExitHandlers &&
      std::atexit([] { Roll::instance().halt_for_exit(); }) == 0)
    ++roll.exit_handlers;
  return progress;
} catch (const std::system_error& error) {
  return Status(error.code().value());
}

ProgressThread::ProgressThread(bool is_automatic)
    : is_automatic_(is_automatic),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)),
      schedule_(is_automatic) {}

ProgressThread::~ProgressThread() {
  if (!thread_) return;
  const std::scoped_lock lock(Roll::instance().mutex);
  hook_.unlink();
  if (!halt_by(kNever)) thread_->detach();
}

// It takes no lock. False also if the program has closed the descriptors, so that nothing can wake the
// thread.
bool ProgressThread::halt_by(Time limit) {
  const NoCancellation no_cancellation;
  is_halting_.store(true, std::memory_order_relaxed);
  while (!has_ended_.load(std::memory_order_relaxed)) {
    if (now() >= limit || !set_timer_fd(timer_.get(), kAtOnce)) return false;
    std::this_thread::sleep_for(20us);
  }
  if (thread_->joinable()) thread_->join();
  return true;
}

Status ProgressThread::add(const std::shared_ptr<Worker>& worker) {
  if (const Status status = worker->loop().allow_sleep(); !status.ok()) return status;
  const std::scoped_lock lock(mutex_);
  if (!workers_.emplace(worker.get(), worker).second) return {};
  worker->set_standby(this);
  schedule_.on_program_back(false);
  set_timer();
  return {};
}

void ProgressThread::remove(Worker& worker) {
  worker.set_standby(nullptr);
  const std::scoped_lock lock(mutex_);
  workers_.erase(&worker);
}

void ProgressThread::run() {
  BiasedLock::register_for_membarrier();  // it takes milliseconds, which no peer should wait for later
  while (!is_halting_.load(std::memory_order_relaxed)) {
    // One at a time, so that no event is stale. The kernel lets them take turns.
    epoll_event event{};
    if (epoll_wait(epoll_.get(), &event, 1, -1) == 1) {
      event.data.ptr == nullptr        ? look()
      : event.data.ptr == &*stat_port_ ? answer_calls()
                                       : serve(find(static_cast<Worker*>(event.data.ptr)));
    } else if (errno != EINTR) {
      break;  // the program has closed the descriptor
    }
  }
  has_ended_.store(true, std::memory_order_relaxed);
}

std::shared_ptr<Worker> ProgressThread::find(Worker* worker) {
  const std::scoped_lock lock(mutex_);
  const auto found = workers_.find(worker);
  return found != workers_.end() ? found->second : nullptr;
}

void ProgressThread::look() {
  std::unique_lock lock(mutex_);
  const bool is_regular = schedule_.begin_look();
  bool are_all_served = true;
  for (auto next = workers_.begin(); next != workers_.end();) {
    std::shared_ptr<Worker> worker = (next++)->second;
    if (worker->is_left_alone(is_regular)) {
      lock.unlock();
      serve(worker);
      lock.lock();
      next = workers_.upper_bound(worker.get());
    }
    are_all_served = are_all_served && worker->is_served();
  }
  if (is_regular && !are_all_served) schedule_.look_again();
  timer_due_ = {};  // it has rung, and only setting it again makes it quiet
  set_timer();
}

// If it gets no lock, the descriptor or the next look brings it back.
void ProgressThread::serve(const std::shared_ptr<Worker>& worker) {
  Roll& roll = Roll::instance();
  ++roll.serving;
  const bool gives_way = !worker || roll.forks > 0 || worker->mutex().is_wanted();
  if (!gives_way && worker->mutex().try_lock_until(now() + 1ms)) {
    worker->serve();
    worker->mutex().unlock();
  }
  --roll.serving;
  if (gives_way) std::this_thread::sleep_for(20us);
}

// It counts as serving, so it waits for a fork as a fork waits for it.
void ProgressThread::answer_calls() {
  Roll& roll = Roll::instance();
  for (++roll.serving; roll.forks > 0 && !is_halting_.load(std::memory_order_relaxed); ++roll.serving) {
    --roll.serving;
    std::this_thread::sleep_for(20us);
  }
  stat_port_->on_ready();
  --roll.serving;
}

// A thread that is stuck inside Tether keeps its worker's lock, and that is worth knowing too.
void ProgressThread::describe(bool with_waits, std::string& answer) {
  std::unique_lock lock(mutex_);
  const auto workers = workers_;
  lock.unlock();
  const Time limit = now() + 200ms;
  for (const auto& [key, worker] : workers) {
    if (!worker->mutex().try_lock_until(std::max(limit, now() + 1ms))) {
      answer += "busy\n";
      continue;
    }
    const std::unique_lock held(worker->mutex(), std::adopt_lock);
    for (const Worker::Resident& resident : worker->residents()) resident.describe(with_waits, answer);
  }
}

// Under the mutex.
void ProgressThread::set_timer() {
  const Time due = schedule_.next();
  if (std::exchange(timer_due_, due) != due) set_timer_fd(timer_.get(), due);
}

bool ProgressThread::watch(Worker& worker) {
  epoll_event event{EPOLLIN, {.ptr = &worker}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, worker.loop().fd(), &event) == 0;
}

void ProgressThread::unwatch(Worker& worker) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, worker.loop().fd(), nullptr);
}

void ProgressThread::on_work_left() {
  const std::scoped_lock lock(mutex_);
  schedule_.on_work_left();
  set_timer();
}

void ProgressThread::on_work_taken() {
  const std::scoped_lock lock(mutex_);
  schedule_.on_work_taken();
  set_timer();
}

void ProgressThread::on_program_back(bool was_needed) {
  const std::scoped_lock lock(mutex_);
  schedule_.on_program_back(was_needed);
  set_timer();
}

}  // namespace tether
