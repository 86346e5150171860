// The completion counter. Reading it drives its endpoints, as reading a queue does.
#include "api/cntr.hpp"

namespace tether {
namespace {

using enum Counter::Kind;

template <Counter::Kind kind, bool adds>
int change_count(fid_cntr* counter, uint64_t value) {
  return Cntr::of(counter).change(kind, value, adds);
}

fi_ops_cntr counter_ops{.size = sizeof(fi_ops_cntr),
                        .read = [](fid_cntr* counter) { return Cntr::of(counter).read(kSuccesses); },
                        .readerr = [](fid_cntr* counter) { return Cntr::of(counter).read(kErrors); },
                        .add = change_count<kSuccesses, true>,
                        .set = change_count<kSuccesses, false>,
                        .wait = polling_entry_point<&Cntr::wait>,
                        .adderr = change_count<kErrors, true>,
                        .seterr = change_count<kErrors, false>};

}  // namespace

Result<std::unique_ptr<Cntr>> Cntr::open(Domain& domain, const fi_cntr_attr* attributes, void* context) {
  domain.refuse_if_inherited();
  if (attributes == nullptr) return Status(FI_EINVAL);
  if (number_in(attributes->events) != FI_CNTR_EVENTS_COMP) return Status(FI_ENOSYS);
  if (attributes->flags != 0) return Status(FI_EBADFLAGS);
  auto counter = std::make_unique<Cntr>(domain, context);
  if (const Status status = counter->workers_.wait_object().open(attributes->wait_obj); !status.ok())
    return status;
  return counter;
}

Cntr::Cntr(Domain& domain, void* context) : Object(FI_CLASS_CNTR, context), domain_(domain) {
  ops = &counter_ops;
}

Cntr::~Cntr() {
  const Domain::Lock lock = domain_->lock();
  domain_->unfollow(workers_);
}

uint64_t Cntr::look_at(Counter::Kind kind) {
  const uint64_t count = counter_.get(kind);
  seen_[kind].store(count, std::memory_order_relaxed);
  return count;
}

// The call has no way to fail, so in a forked child it only warns, and gives 0.
uint64_t Cntr::read(Counter::Kind kind) {
  const int error = guarded([&] {
    domain_->refuse_if_inherited();
    workers_.poll();
    return 0;
  });
  return error == 0 ? look_at(kind) : 0;
}

int Cntr::change(Counter::Kind kind, uint64_t value, bool adds) {
  return guarded([&] {
    domain_->refuse_if_inherited();
    if (!adds) counter_.set(kind, value);
    const uint64_t count = adds ? counter_.add(kind, value) : value;
    if (kind == kErrors) seen_[kErrors].store(count, std::memory_order_relaxed);
    return 0;
  });
}

// The caller looks at the counts after this.
bool Cntr::arm() {
  if (!workers_.arm()) return false;
  counter_.wake_on_change();
  return true;
}

// Unlike a queue's, this wait goes on after a signal: `man fi_cntr` has no result for that.
int Cntr::wait(uint64_t threshold, int timeout_ms) {
  domain_->refuse_if_inherited();
  Patience patience(timeout_ms);
  // An operation can fail within the call that posts it.
  const uint64_t errors = seen_[kErrors].load(std::memory_order_relaxed);
  const auto has_news = [&] {
    return counter_.get(kSuccesses) >= threshold || counter_.get(kErrors) != errors;
  };
  const auto poll = [&] {
    workers_.poll();
    return has_news();
  };
  workers_.wait_object().wait(patience, poll, [&] { return arm() && !has_news(); });
  if (look_at(kSuccesses) >= threshold) return 0;
  return look_at(kErrors) != errors ? -FI_EAVAIL : -FI_ETIMEDOUT;
}

int Cntr::try_wait() {
  if (!workers_.wait_object().has_fd()) return -FI_EINVAL;
  domain_->refuse_if_inherited();
  bool may_sleep = arm();
  for (const Counter::Kind kind : {kSuccesses, kErrors}) {
    const uint64_t seen = seen_[kind].load(std::memory_order_relaxed);
    if (look_at(kind) != seen) may_sleep = false;
  }
  return may_sleep ? 0 : -FI_EAGAIN;
}

}  // namespace tether
