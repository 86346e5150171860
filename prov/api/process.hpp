// The fabrics and domains that this process has open, and what becomes of them when it forks or exits.
#pragma once

#include <rdma/fabric.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

namespace tether {

class Domain;
class Fabric;

// The process that an object belongs to.
class Owner {
 public:
  bool is_another_process() const { return pid_ != getpid(); }

 private:
  pid_t pid_ = getpid();
};

// Its functions are for control calls. Only lock() may be called under a domain's lock.
class Process {
 public:
  struct Opened {
    fid_fabric* fabric;
    fid_domain* domain;
  };

  // Never destroyed: an application may close its objects from its own exit handlers.
  static Process& instance();

  // For other state of the whole process. A forked child never finds it held.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  void add(Fabric& fabric);
  void remove(Fabric& fabric);
  void add(Domain& domain);
  void remove(Domain& domain);

  // The first fabric and domain that agree with `wanted`, where null agrees with any. Nothing if it names an
  // object that is not open here.
  std::optional<Opened> first_opened(Opened wanted);

  // Waits until the completed sends of every open endpoint are safe with their peers.
  void wind_down_for_exit();

 private:
  Process();
  void adopt_in_child();

  // It keeps the domains open during the wait at exit, which must not hold up a fork. It comes before
  // `mutex_`.
  std::mutex exit_mutex_;
  std::mutex mutex_;
  Owner owner_;
  // Oldest first.
  std::vector<Fabric*> fabrics_;
  std::vector<Domain*> domains_;
  std::atomic<size_t> domain_count_ = 0;  // relaxed: it is for a reader that cannot take the mutex
};

}  // namespace tether
