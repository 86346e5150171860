// A domain's thread, which does the work of each worker that the program has left alone.
//
// While the program polls a worker, the thread is on none of its descriptors, and only looks in now and then.
// Once the worker has been left alone from one look to the next, the thread sleeps on its descriptor and
// serves it at once, until the program polls again.
#pragma once

#include <map>
#include <thread>

#include "worker/stat_port.hpp"
#include "worker/worker.hpp"

namespace tether {

class ProgressThread final : private Standby, boost::noncopyable {
 public:
  // An automatic one looks in often, and goes on while the process exits.
  static Result<std::unique_ptr<ProgressThread>> start(bool is_automatic);
  explicit ProgressThread(bool is_automatic);
  ~ProgressThread();

  // These two need the worker's lock.
  Status add(const std::shared_ptr<Worker>& worker);
  void remove(Worker& worker);

 private:
  // All the threads of the process.
  struct Roll;

  void run();
  void look();
  void serve(const std::shared_ptr<Worker>& worker);
  void answer_calls();
  void describe(bool with_waits, std::string& answer);
  std::shared_ptr<Worker> find(Worker* worker);
  bool halt_by(Time limit);
  void set_timer();

  bool watch(Worker& worker) override;
  void unwatch(Worker& worker) override;
  void on_work_left() override;
  void on_work_taken() override;
  void on_program_back(bool was_needed) override;

  const bool is_automatic_;
  Fd epoll_;
  Fd timer_;
  std::optional<StatPort> stat_port_;
  std::unique_ptr<std::thread> thread_;
  ListHook hook_;
  // Relaxed: the timer is rung until the second shows, and joining orders the rest.
  std::atomic<bool> is_halting_ = false;
  std::atomic<bool> has_ended_ = false;

  // It guards the rest, and comes after a worker's lock.
  std::mutex mutex_;
  std::map<Worker*, std::shared_ptr<Worker>> workers_;
  LookSchedule schedule_;
  Time timer_due_ = kNever;
};

}  // namespace tether
