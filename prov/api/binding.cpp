// The part of the active endpoint that binds queues, counters and addresses, and starts to use them.
#include "api/capabilities.hpp"
#include "api/endpoint.hpp"

namespace tether {
namespace {

// A kind of operation: the flag that binds a counter to it, and whose queue reports it.
struct OperationKind {
  uint64_t flag;
  Completer Completers::* completer;
  bool transmits;
};

constexpr auto kOperationKinds =
    std::to_array<OperationKind>({{FI_SEND, &Completers::send, true},
                                  {FI_READ, &Completers::read, true},
                                  {FI_WRITE, &Completers::write, true},
                                  {FI_RECV, &Completers::receive, false},
                                  {FI_REMOTE_READ, &Completers::remote_read, false},
                                  {FI_REMOTE_WRITE, &Completers::remote_write, false}});

}  // namespace

int Endpoint::bind(::fid* other, uint64_t flags) {
  Domain::Lock lock = domain_->lock();
  if (enabled_) return -FI_EOPBADSTATE;
  if (Eq* const eq = Eq::checked(other)) return bind_eq(lock, *eq);
  if (Cq* const cq = Cq::checked(other)) return bind_cq(*cq, flags);
  if (Cntr* const counter = Cntr::checked(other)) return bind_counter(*counter, flags);
  Av* const av = Av::checked(other);
  if (av == nullptr || &av->domain() != domain_.get() || av_) return -FI_EINVAL;
  av_ = Use(*av);
  return 0;
}

int Endpoint::bind_eq(Domain::Lock& lock, Eq& eq) {
  if (eq_) return -FI_EINVAL;
  eq_ = Use(eq);
  if (only_peer_ == nullptr) return 0;  // only a connection has events
  const int result = guarded([&] {
    const Domain::Unlocked unlocked(lock);  // the queue's own lock comes first
    return eq.attach(*loop_, domain_->mutex()).code();
  });
  if (result != 0) eq_ = {};
  return result;
}

int Endpoint::bind_default_eq() {
  Domain::Lock lock = domain_->lock();
  Eq* const eq = domain_->default_eq();
  return eq != nullptr && !eq_ && !enabled_ ? bind_eq(lock, *eq) : 0;
}

int Endpoint::bind_cq(Cq& cq, uint64_t flags) {
  const bool transmits = (flags & FI_TRANSMIT) != 0;
  const bool receives = (flags & FI_RECV) != 0;
  if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0 || !(transmits || receives))
    return -FI_EBADFLAGS;
  if (&cq.domain() != domain_.get() || (transmits && transmit_.cq) || (receives && receive_.cq))
    return -FI_EINVAL;
  for (Side* side : {transmits ? &transmit_ : nullptr, receives ? &receive_ : nullptr}) {
    if (side == nullptr) continue;
    side->cq = Use(cq);
    side->always = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
  }
  return 0;
}

int Endpoint::bind_counter(Cntr& counter, uint64_t flags) {
  if ((flags & ~(kMessageDirections | kAccessDirections)) != 0) return -FI_EBADFLAGS;
  if (&counter.domain() != domain_.get()) return -FI_EINVAL;
  for (size_t i = 0; i < kCounterKinds; ++i) {
    if ((flags & kOperationKinds[i].flag) != 0 && counters_[i]) return -FI_EINVAL;
  }
  for (size_t i = 0; i < kCounterKinds; ++i) {
    if ((flags & kOperationKinds[i].flag) != 0) counters_[i] = Use(counter);
  }
  return 0;
}

std::vector<Waiter*> Endpoint::waiters() {
  std::vector<Waiter*> all = domain_->followers();
  for (const Side* side : {&transmit_, &receive_}) {
    if (side->cq) all.push_back(&side->cq->waiter());
  }
  for (const Use<Cntr>& counter : counters_) {
    if (counter) all.push_back(&counter->waiter());
  }
  return all;
}

int Endpoint::enable() {
  if (enabled_) return 0;
  if (only_peer_ == nullptr && !av_) return -FI_ENOAV;
  if (only_peer_ != nullptr && !eq_) return -FI_ENOEQ;
  Completers completers;
  for (size_t i = 0; i < kCounterKinds; ++i) {
    const Use<Cq>& cq = (kOperationKinds[i].transmits ? transmit_ : receive_).cq;
    const bool initiates = (caps_ & kOperationKinds[i].flag & ~(FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0;
    if (initiates && !cq && std::ranges::none_of(counters_, &Use<Cntr>::get)) return -FI_ENOCQ;
    completers.*kOperationKinds[i].completer = {cq ? &cq->queue() : nullptr,
                                                counters_[i] ? &counters_[i]->counter() : nullptr};
  }
  for (Waiter* waiter : waiters()) {
    if (const Status status = waiter->attach(*loop_); !status.ok()) return status.code();
  }
  engine_->resources().completers = completers;
  if (only_peer_ == nullptr) {
    engine_->use_addresses(av_->table());
    if ((caps_ & FI_SOURCE) != 0)
      engine_->receive_queue().report_sources_from(av_->table(), (caps_ & FI_SOURCE_ERR) != 0);
    transmit_.caps = caps_ & kTransmitCaps;
  }
  receive_.caps = caps_ & kReceiveCaps;
  enabled_ = true;
  return 0;
}

}  // namespace tether
