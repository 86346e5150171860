// The event queue. Reading it drives the set-up of connections.
#pragma once

#include <deque>
#include <mutex>

#include "api/fabric.hpp"
#include "api/info.hpp"
#include "api/waiter.hpp"
#include "base/iov.hpp"
#include "wire/hello.hpp"
#include "worker/biased_lock.hpp"

namespace tether {

// Its sources belong to any domain, so it has locks of its own. They are taken in this order: the list of
// sources, one source's lock, the events.
class Eq final : public Object<Eq, fid_eq> {
 public:
  static Result<std::unique_ptr<Eq>> open(Fabric& fabric, const fi_eq_attr* attributes, void* context);
  Eq(Fabric& fabric, bool writable, void* context);

  bool is_inherited() const { return owner_.is_another_process(); }
  void refuse_if_inherited() const {
    if (is_inherited()) throw InheritedObject();
  }

  // `mutex` guards `event loop`, and the caller does not hold it.
  Status attach(EventLoop& loop, BiasedLock& mutex);
  void detach(EventLoop& loop);
  // Drops the events of `source` that are still unread.
  void forget(const ::fid& source);

  // `info` goes to the application with the event.
  void post(uint32_t type, ::fid& source, Info info, const PrivateData& data);
  void post_registration(::fid& region);
  void post_error(::fid& source, Status error, const PrivateData& data);

  ssize_t read(uint32_t* type, void* buffer, size_t length, uint64_t flags);
  ssize_t read_blocking(uint32_t* type, void* buffer, size_t length, int timeout_ms, uint64_t flags);
  ssize_t read_error(fi_eq_err_entry* entry, uint64_t flags);
  ssize_t write(uint32_t type, const void* entry, size_t length, uint64_t flags);
  int try_wait();
  int control(int command, void* argument) { return descriptor_.control(command, argument); }

 private:
  struct Source {
    EventLoop* loop;
    BiasedLock* mutex;
    bool armed;
  };

  struct Event {
    uint32_t type;
    std::vector<std::byte> bytes;  // the entry, or the data of an error
    ::fid* source = nullptr;       // null in the application's own events
    Info info = nullptr;
    Status error = {};
  };

  void poll();
  void push(Event event);

  Use<Fabric> fabric_;
  Owner owner_;
  bool writable_;
  WaitDescriptor descriptor_;
  std::mutex sources_mutex_;
  std::vector<Source> sources_;
  std::mutex events_mutex_;
  std::deque<Event> events_;
  bool woke_sleepers_ = false;         // since the last poll
  std::vector<std::byte> error_data_;  // of the error that was read last
};

}  // namespace tether
