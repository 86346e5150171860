// The completion counter. Reading it drives its endpoints, as reading a queue does.
#include "api/cntr.hpp"

namespace tether {
namespace {

constexpr Cntr::Field kSuccesses = &Counter::Counts::successes;
constexpr Cntr::Field kErrors = &Counter::Counts::errors;

fi_ops_cntr counter_ops{
    .size = sizeof(fi_ops_cntr),
    .read = [](fid_cntr* counter) { return Cntr::of(counter).read(kSuccesses); },
    .readerr = [](fid_cntr* counter) { return Cntr::of(counter).read(kErrors); },
    .add = [](fid_cntr* counter,
              uint64_t value) { return Cntr::of(counter).change(kSuccesses, value, true); },
    .set = [](fid_cntr* counter,
              uint64_t value) { return Cntr::of(counter).change(kSuccesses, value, false); },
    .wait = polling_entry_point<&Cntr::wait>,
    .adderr = [](fid_cntr* counter,
                 uint64_t value) { return Cntr::of(counter).change(kErrors, value, true); },
    .seterr = [](fid_cntr* counter,
                 uint64_t value) { return Cntr::of(counter).change(kErrors, value, false); }};

}  // namespace

Result<std::unique_ptr<Cntr>> Cntr::open(Domain& domain, const fi_cntr_attr* attributes, void* context) {
  domain.refuse_if_inherited();
  if (attributes == nullptr) return Status(FI_EINVAL);
  if (number_in(attributes->events) != FI_CNTR_EVENTS_COMP) return Status(FI_ENOSYS);
  if (attributes->flags != 0) return Status(FI_EBADFLAGS);
  auto counter = std::make_unique<Cntr>(domain, context);
  if (const Status status = counter->waiter_.open(attributes->wait_obj); !status.ok()) return status;
  return counter;
}

Cntr::Cntr(Domain& domain, void* context) : Object(FI_CLASS_CNTR, context), domain_(domain) {
  ops = &counter_ops;
}

Cntr::~Cntr() {
  const Domain::Lock lock = domain_->lock();
  domain_->unfollow(waiter_);
}

// The call has no way to fail, so in a forked child it only warns, and gives 0.
uint64_t Cntr::read(Field field) {
  uint64_t value = 0;
  guarded([&] {
    const Domain::Lock lock = domain_->lock();
    domain_->poll(waiter_);
    value = seen_.*field = counter_.counts().*field;
    return 0;
  });
  return value;
}

int Cntr::change(Field field, uint64_t value, bool adds) {
  return guarded([&] {
    const Domain::Lock lock = domain_->lock();
    Counter::Counts counts = counter_.counts();
    counts.*field = value + (adds ? counts.*field : 0);
    counter_.set(counts);
    if (field == kErrors) seen_.errors = counts.errors;
    return 0;
  });
}

// Unlike a queue's, this wait goes on after a signal: `man fi_cntr` has no result for that.
int Cntr::wait(uint64_t threshold, int timeout_ms) {
  Patience patience(timeout_ms);
  Domain::Lock lock = domain_->lock();
  const Counter::Counts& counts = counter_.counts();
  // An operation can fail within the call that posts it.
  const uint64_t errors = seen_.errors;
  const bool done = domain_->wait(lock, waiter_, counter_, patience,
                                  [&] { return counts.successes >= threshold || counts.errors != errors; });
  seen_.successes = counts.successes;
  if (counts.successes < threshold) seen_.errors = counts.errors;
  return !done ? -FI_ETIMEDOUT : counts.successes >= threshold ? 0 : -FI_EAVAIL;
}

int Cntr::try_wait() {
  if (!waiter_.descriptor().is_open()) return -FI_EINVAL;
  const Domain::Lock lock = domain_->lock();
  return std::exchange(seen_, counter_.counts()) == counter_.counts() && waiter_.arm(counter_) ? 0
                                                                                               : -FI_EAGAIN;
}

}  // namespace tether
