// The event queue.
#pragma once

#include <deque>
#include <mutex>

#include "api/fabric.hpp"
#include "api/waiter.hpp"
#include "base/bytes.hpp"

namespace tether {

class Eq final : public Object<Eq, fid_eq> {
 public:
  static Result<std::unique_ptr<Eq>> open(Fabric& fabric, const fi_eq_attr* attributes, void* context);
  Eq(Fabric& fabric, bool writable, void* context);

  ssize_t read(uint32_t* type, void* buffer, size_t length, uint64_t flags);
  ssize_t read_blocking(uint32_t* type, void* buffer, size_t length, int timeout_ms, uint64_t flags);
  ssize_t write(uint32_t type, Bytes entry);
  int try_wait();
  int control(int command, void* argument) { return waiter_.control(command, argument); }

 private:
  struct Event {
    uint32_t type;
    std::vector<std::byte> entry;
  };

  Use<Fabric> fabric_;
  bool writable_;
  std::mutex mutex_;
  std::deque<Event> events_;
  Waiter waiter_;
};

}  // namespace tether
