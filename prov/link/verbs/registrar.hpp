// Registers memory in a device's protection domain for one worker, and counts it.
#pragma once

#include "link/verbs/device.hpp"
#include "memory/memory_region.hpp"

namespace tether {

// It keeps its device open.
using Registration = std::shared_ptr<ibv_mr>;

class Registrar {
 public:
  Registrar(std::shared_ptr<Device> device, ibv_pd& domain) : device_(std::move(device)), domain_(domain) {}

  ibv_pd& domain() const { return domain_; }
  // Memory windows of type 2, which open memory to one queue pair alone.
  bool has_windows() const {
    return (device_->facts().device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0;
  }

  uint64_t registrations() const { return registrations_; }
  uint64_t pinned_bytes() const { return *pinned_bytes_; }

  Result<Registration> pin(Bytes memory, unsigned access);
  // For a transfer's own buffer, which the device may write and bind windows to. A `region` that holds it is
  // registered once for the whole domain, and anything else for as long as the result is kept.
  Result<Registration> pin_for_transfer(Bytes memory, MemoryRegion* region);
  // Once, and only if `failure` is for want of room.
  void warn_of_limit(Status failure, const char* consequence);

 private:
  std::shared_ptr<Device> device_;
  ibv_pd& domain_;
  uint64_t registrations_ = 0;
  // A region's registration may outlast this, and end in any thread.
  std::shared_ptr<std::atomic<uint64_t>> pinned_bytes_ = std::make_shared<std::atomic<uint64_t>>();
  bool has_warned_ = false;
};

// Registered memory of our own, cut into buffers of one size.
class PinnedBuffers {
 public:
  static Result<PinnedBuffers> make(Registrar& registrar, size_t count, size_t buffer_bytes);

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
