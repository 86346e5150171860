// An owned file descriptor that a forked child does not keep open.
#include "base/fd.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <new>
#include <vector>

namespace tether {
namespace {

class Registry {
 public:
  // Never destroyed: an application may close its endpoints from its own exit handlers.
  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }

  void add(size_t number) {
    const std::scoped_lock lock(mutex_);
    if (number >= owned_.size()) owned_.resize(number + 1);
    owned_[number] = true;
  }

  void remove(size_t number) {
    const std::scoped_lock lock(mutex_);
    owned_[number] = false;
  }

 private:
  Registry() {
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] { instance().disown_in_child(); });
  }

  // The numbers stay taken by something inert, so that an inherited Fd cannot close a stranger's file.
  void disown_in_child() {
    int inert = -1;
    for (size_t i = 0; i < owned_.size(); ++i) {
      if (!owned_[i]) continue;
      const int number = static_cast<int>(i);
      close(number);
      if (inert < 0) inert = eventfd(0, EFD_CLOEXEC);
      if (inert != number) dup3(inert, number, O_CLOEXEC);
    }
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::vector<bool> owned_;
};

}  // namespace

Fd::Fd(int number) : number_(number) {
  if (number < 0) return;
  try {
    Registry::instance().add(static_cast<size_t>(number));
  } catch (const std::bad_alloc&) {
    close(number);
    throw;
  }
}

Fd::~Fd() {
  if (!valid()) return;
  Registry::instance().remove(static_cast<size_t>(number_));
  close(number_);
}

Result<Fd> non_blocking_copy_of(int number) {
  Fd copy(fcntl(number, F_DUPFD_CLOEXEC, 0));
  if (!copy.valid() || fcntl(number, F_SETFL, fcntl(number, F_GETFL) | O_NONBLOCK) != 0)
    return Status::from_errno();
  return copy;
}

ForeignFd::ForeignFd(int number) : number_(number) { Registry::instance().add(static_cast<size_t>(number)); }

ForeignFd::~ForeignFd() { Registry::instance().remove(static_cast<size_t>(number_)); }

}  // namespace tether
