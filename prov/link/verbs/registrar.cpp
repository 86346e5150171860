// Registers memory in a device's protection domain for one worker, and counts it.
#include "link/verbs/registrar.hpp"

#include <unistd.h>

#include "base/log.hpp"

namespace tether {

Result<Registration> Registrar::pin(Bytes memory, unsigned access) {
  Ibv<ibv_mr> region;
  const Status status =
      own(region, ibv_reg_mr(&domain_, const_cast<std::byte*>(memory.data()), memory.size(), access));
  if (!status.ok()) return status;
  ++registrations_;
  *pinned_bytes_ += memory.size();
  return Registration(region.release(), [device = device_, bytes = pinned_bytes_](ibv_mr* pinned) {
    *bytes -= pinned->length;
    ReleaseVerbsObject{}(pinned);
  });
}

// A device may refuse a region as a whole, and take its parts.
Result<Registration> Registrar::pin_for_transfer(Bytes memory, MemoryRegion* region) {
  const unsigned access = IBV_ACCESS_LOCAL_WRITE | (has_windows() ? IBV_ACCESS_MW_BIND : 0);
  if (region == nullptr || !region->contains(memory)) return pin(memory, access);
  Registration kept = region->registration_with(device_.get(), [&] {
    auto whole = pin(region->memory(), access);
    return whole.ok() ? *whole : nullptr;
  });
  return kept ? kept : pin(memory, access);
}

// Without the right to lock memory at all, the kernel says EPERM.
void Registrar::warn_of_limit(Status failure, const char* consequence) {
  if ((failure.error() != ENOMEM && failure.error() != EPERM) || std::exchange(has_warned_, true)) return;
  log_new_warning("cannot register memory for RDMA (%s), so %s; check `ulimit -l`", failure.text(),
                  consequence);
}

// Whole pages, so that what a fork does to pinned pages touches nothing else.
Result<PinnedBuffers> PinnedBuffers::make(Registrar& registrar, size_t count, size_t buffer_bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t length = align_up(count * buffer_bytes, page);
  PinnedBuffers pool;
  pool.memory_.reset(static_cast<std::byte*>(std::aligned_alloc(page, length)));
  if (!pool.memory_) return Status(FI_ENOMEM);
  auto registration = registrar.pin({pool.memory_.get(), length}, IBV_ACCESS_LOCAL_WRITE);
  if (!registration.ok()) return registration.status();
  pool.buffer_bytes_ = buffer_bytes;
  pool.registration_ = *registration;
  return pool;
}

}  // namespace tether
