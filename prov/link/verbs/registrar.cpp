// A protection domain, and the memory that is registered in it.
#include "link/verbs/registrar.hpp"

#include <unistd.h>

#include "base/log.hpp"

namespace tether {

Result<Registration> Registrar::pin(Bytes memory, unsigned access) {
  Ibv<ibv_mr> region;
  const Status status =
      own(region, ibv_reg_mr(domain_.get(), const_cast<std::byte*>(memory.data()), memory.size(), access));
  if (!status.ok()) return status;
  ++registrations_;
  pinned_bytes_ += memory.size();
  return Registration(region.release(), [this](ibv_mr* pinned) {
    pinned_bytes_ -= pinned->length;
    ReleaseVerbsObject{}(pinned);
  });
}

Result<Registration> Registrar::pin_for_transfer(Bytes memory, MemoryRegion* known) {
  if (known == nullptr || !known->contains(memory)) return pin(memory, access_);
  auto* kept = static_cast<Kept*>(known->attachment_of(this));
  if (kept == nullptr) {
    kept = &kept_.emplace_front(Kept{{this, {}}, this});
    kept->on_gone = Callback<>::to<&Kept::forget>(kept);
    kept->place = kept_.begin();
    known->attach(*kept);
    if (auto whole = pin(known->memory(), access_); whole.ok()) kept->registration = *whole;
  }
  return kept->registration ? kept->registration : pin(memory, access_);
}

// Without the right to lock memory at all, the kernel says EPERM.
void Registrar::warn_of_limit(Status failure, const char* consequence) {
  if ((failure.error() != ENOMEM && failure.error() != EPERM) || std::exchange(has_warned_, true)) return;
  log_new_warning("cannot register memory for RDMA (%s), so %s; check `ulimit -l`", failure.text(),
                  consequence);
}

// Whole pages, so that what a fork does to pinned pages touches nothing else.
Result<BufferPool> BufferPool::make(Registrar& registrar, size_t count, size_t buffer_bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t length = align_up(count * buffer_bytes, page);
  BufferPool pool;
  pool.memory_.reset(static_cast<std::byte*>(std::aligned_alloc(page, length)));
  if (!pool.memory_) return Status(FI_ENOMEM);
  auto registration = registrar.pin({pool.memory_.get(), length}, IBV_ACCESS_LOCAL_WRITE);
  if (!registration.ok()) return registration.status();
  pool.buffer_bytes_ = buffer_bytes;
  pool.registration_ = *registration;
  return pool;
}

}  // namespace tether
