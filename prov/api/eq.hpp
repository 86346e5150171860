// The event queue. Reading it drives the set-up of connections.
#pragma once

#include <deque>
#include <mutex>

#include "api/fabric.hpp"
#include "api/info.hpp"
#include "base/iov.hpp"
#include "wire/hello.hpp"
#include "worker/poll_set.hpp"

namespace tether {

// Its workers belong to any domain. The lock of its events comes after theirs.
class Eq final : public Object<Eq, fid_eq> {
 public:
  static Result<std::unique_ptr<Eq>> open(Fabric& fabric, const fi_eq_attr* attributes, void* context);
  Eq(Fabric& fabric, bool writable, void* context);

  bool is_inherited() const { return owner_.is_another_process(); }
  void refuse_if_inherited() const {
    if (is_inherited()) throw InheritedObject();
  }

  PollSet<>& workers() { return workers_; }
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
  int control(int command, void* argument) { return workers_.wait_object().control(command, argument); }

 private:
  struct Event {
    uint32_t type;
    std::vector<std::byte> bytes;  // the entry, or the data of an error
    ::fid* source = nullptr;       // null in the application's own events
    Info info = nullptr;
    Status error = {};
  };

  bool arm();
  void push(Event event);

  Use<Fabric> fabric_;
  Owner owner_;
  bool writable_;
  PollSet<> workers_;
  std::mutex events_mutex_;
  std::deque<Event> events_;
  std::vector<std::byte> error_data_;  // of the error that was read last
};

}  // namespace tether
