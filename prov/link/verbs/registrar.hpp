// A protection domain, and the memory that is registered in it.
#pragma once

#include <list>

#include "link/verbs/handles.hpp"
#include "memory/memory_region.hpp"

namespace tether {

// It must not outlive its registrar.
using Registration = std::shared_ptr<ibv_mr>;

class Registrar {
 public:
  Registrar(Ibv<ibv_pd> domain, bool has_windows)
      : domain_(std::move(domain)),
        access_(IBV_ACCESS_LOCAL_WRITE | (has_windows ? IBV_ACCESS_MW_BIND : 0)) {}

  ibv_pd& domain() const { return *domain_; }
  // Memory windows of type 2, which open memory to one queue pair alone.
  bool has_windows() const { return (access_ & IBV_ACCESS_MW_BIND) != 0; }

  uint64_t registrations() const { return registrations_; }
  uint64_t pinned_bytes() const { return pinned_bytes_; }

  Result<Registration> pin(Bytes memory, unsigned access);
  // For a transfer's own buffer, which the device may write and bind windows to. A region that `known`
  // describes is registered once, and anything else for as long as the result is kept.
  Result<Registration> pin_for_transfer(Bytes memory, MemoryRegion* known);
  // Once, and only if `failure` is for want of room.
  void warn_of_limit(Status failure, const char* consequence);

 private:
  struct Kept : MemoryRegion::Attachment {
    void forget() { registrar->kept_.erase(place); }

    Registrar* registrar;
    std::list<Kept>::iterator place = {};
    Registration registration = {};  // null if the region as a whole was refused
  };

  Ibv<ibv_pd> domain_;
  unsigned access_;
  uint64_t registrations_ = 0;
  uint64_t pinned_bytes_ = 0;
  std::list<Kept> kept_;
  bool has_warned_ = false;
};

// Registered memory of our own, cut into buffers of one size.
class BufferPool {
 public:
  static Result<BufferPool> make(Registrar& registrar, size_t count, size_t buffer_bytes);

  std::byte* at(size_t index) const { return memory_.get() + index * buffer_bytes_; }
  ibv_sge entry(size_t index, size_t length) const {
    return {address_of(at(index)), static_cast<uint32_t>(length), registration_->lkey};
  }

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  std::unique_ptr<std::byte, Free> memory_;
  size_t buffer_bytes_ = 0;
  Registration registration_;
};

}  // namespace tether
