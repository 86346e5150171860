// An owned file descriptor that a forked child does not keep open.
#include "base/fd.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <mutex>
#include <new>
#include <vector>

#include "base/cancellation.hpp"

namespace tether {
namespace {

class Registry {
 public:
  // Never destroyed: an application may close its endpoints from its own exit handlers.
  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }

  // Gives the generation that `number` belongs to.
  uint32_t add(int number) {
    const std::scoped_lock lock(mutex_);
    forget_if_inherited();
    const auto index = static_cast<size_t>(number);
    if (index >= owned_.size()) owned_.resize(index + 1);
    owned_[index] = true;
    return fork_generation.load(std::memory_order_relaxed);
  }

  // False if `number` is an ancestor's.
  bool remove(int number, uint32_t generation) {
    const std::scoped_lock lock(mutex_);
    forget_if_inherited();
    if (generation != fork_generation.load(std::memory_order_relaxed)) return false;
    owned_[static_cast<size_t>(number)] = false;
    return true;
  }

 private:
  Registry() {
    pthread_atfork(
        [] {
          instance().mutex_.lock();
          instance().forget_if_inherited();
        },
        [] { instance().mutex_.unlock(); },
        [] {
          instance().disown_all();
          instance().forget_all();
          instance().mutex_.unlock();
        });
  }

  // A child of clone(2) or _Fork(3) runs no handler, and is known only by its process id.
  void forget_if_inherited() {
    if (process_ != getpid()) forget_all();
  }

  void forget_all() {
    owned_.clear();
    process_ = getpid();
    fork_generation.fetch_add(1, std::memory_order_relaxed);
  }

  // The numbers stay taken by something inert, since a library or the program may still know them.
  void disown_all() {
    int inert = -1;
    for (size_t i = 0; i < owned_.size(); ++i) {
      if (!owned_[i]) continue;
      const int number = static_cast<int>(i);
      close(number);
      if (inert < 0) inert = eventfd(0, EFD_CLOEXEC);
      if (inert == number || inert < 0) continue;
      dup3(inert, number, O_CLOEXEC);
      if (inert < number && !owned_[static_cast<size_t>(inert)]) close(std::exchange(inert, number));
    }
  }

  std::mutex mutex_;
  std::vector<bool> owned_;
  pid_t process_ = getpid();
};

// A descriptor below 3 would get the program's output and our log, or be replaced by its next freopen(3).
int move_above_standard_streams(int number) {
  if (number < 0 || number > STDERR_FILENO) return number;
  const int moved = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(number);
  if (moved < 0) errno = EMFILE;
  return moved;
}

}  // namespace

Fd::Fd(int number) : number_(move_above_standard_streams(number)) {
  if (!valid()) return;
  try {
    generation_ = Registry::instance().add(number_);
  } catch (const std::bad_alloc&) {
    close(number_);
    throw;
  }
}

Fd::~Fd() {
  if (!valid() || !Registry::instance().remove(number_, generation_)) return;
  const NoCancellation no_cancellation;
  close(number_);
}

size_t descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<rlim_t>(limit.rlim_cur, INT32_MAX);
}

Result<Fd> non_blocking_copy_of(int number) {
  Fd copy(fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!copy.valid() || fcntl(number, F_SETFL, fcntl(number, F_GETFL) | O_NONBLOCK) != 0)
    return Status::from_errno();
  return copy;
}

ForeignFd::ForeignFd(int number) : number_(number), generation_(Registry::instance().add(number)) {}

ForeignFd::~ForeignFd() { Registry::instance().remove(number_, generation_); }

// Reading or writing a descriptor of O_PATH fails as it does on a closed one.
StandardStreamsHold::StandardStreamsHold() {
  for (int number = 0; (number = open("/", O_PATH | O_CLOEXEC)) >= 0;) {
    if (number > STDERR_FILENO) {
      close(number);
      return;
    }
    held_[static_cast<size_t>(number)] = true;
  }
}

StandardStreamsHold::~StandardStreamsHold() {
  for (size_t i = 0; i < held_.size(); ++i) {
    if (held_[i]) close(static_cast<int>(i));
  }
}

}  // namespace tether
