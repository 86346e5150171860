// The part of the active endpoint that binds queues, counters and addresses, and joins their worker.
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
  const Domain::Lock lock = domain_->lock();
  if (worker() != nullptr) return -FI_EOPBADSTATE;
  if (Eq* const eq = Eq::checked(other)) return bind_eq(*eq);
  if (Cq* const cq = Cq::checked(other)) return bind_cq(*cq, flags);
  if (Cntr* const counter = Cntr::checked(other)) return bind_counter(*counter, flags);
  Av* const av = Av::checked(other);
  if (av == nullptr || &av->domain() != domain_.get() || av_) return -FI_EINVAL;
  av_ = Use(*av);
  return 0;
}

int Endpoint::bind_eq(Eq& eq) {
  if (eq_) return -FI_EINVAL;
  eq.refuse_if_inherited();
  eq_ = Use(eq);
  return 0;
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

int Endpoint::enable() {
  const Domain::Lock lock = domain_->lock();
  if (worker() != nullptr) return is_enabled_ ? 0 : -FI_EOPBADSTATE;
  if (!eq_ && domain_->default_eq() != nullptr) eq_ = Use(*domain_->default_eq());
  if (!is_connection_ && !av_) return -FI_ENOAV;
  if (is_connection_ && !eq_) return -FI_ENOEQ;
  for (const OperationKind& kind : kOperationKinds) {
    const bool initiates = (caps_ & kind.flag & ~(FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0;
    const bool has_queue = static_cast<bool>((kind.transmits ? transmit_ : receive_).cq);
    if (initiates && !has_queue && std::ranges::none_of(counters_, &Use<Cntr>::get)) return -FI_ENOCQ;
  }
  auto worker = choose_worker();
  Status status = worker.ok() ? join(*worker) : worker.status();
  if (status.ok()) status = start();
  warn_if_exhausted(status, "enable an endpoint");
  return status.code();
}

// It is that of the receive queue, else of the transmit queue, else of the first counter.
Result<std::shared_ptr<Worker>> Endpoint::choose_worker() {
  const Use<Cq>& cq = receive_.cq ? receive_.cq : transmit_.cq;
  const auto* const counter = std::ranges::find_if(counters_, &Use<Cntr>::get);
  std::shared_ptr<Worker> worker = cq                           ? cq->worker()
                                   : counter != counters_.end() ? (*counter)->workers().any_worker()
                                                                : nullptr;
  if (worker && !worker->is_in_many_wait_objects()) return worker;
  return domain_->make_worker();
}

// From here on its queues and counters poll that worker. If this fails, it has no effect.
Status Endpoint::join(const std::shared_ptr<Worker>& worker) {
  Seats seats;
  Status status;
  const auto take = [&](auto& seat, auto offered) {
    if (offered.ok()) seat = std::move(*offered);
    if (status.ok()) status = offered.status();
  };
  if (transmit_.cq) take(seats.transmit, transmit_.cq->join(worker));
  if (receive_.cq) take(seats.receive, receive_.cq->join(worker));
  for (size_t i = 0; i < kCounterKinds; ++i) {
    if (counters_[i]) take(seats.counters[i], counters_[i]->workers().join(worker));
  }
  if (is_connection_) take(seats.events, eq_->workers().join(worker));  // only a connection has events
  auto resources = status.ok() ? domain_->enter(worker) : status;
  if (!resources.ok()) return resources.status();
  seats_ = std::move(seats);
  resources_ = *resources;
  worker_.store(worker.get(), std::memory_order_release);
  return {};
}

Completers Endpoint::completers() const {
  Completers completers;
  for (size_t i = 0; i < kCounterKinds; ++i) {
    const Cq::Workers::Seat& seat = kOperationKinds[i].transmits ? seats_.transmit : seats_.receive;
    completers.*kOperationKinds[i].completer = {seat ? &seat->share : nullptr,
                                                counters_[i] ? &counters_[i]->counter() : nullptr};
  }
  return completers;
}

// If this fails, the endpoint admits nobody, and can only be closed.
Status Endpoint::start() {
  const Worker::Lock lock = worker()->lock();
  Engine& engine = engine_.emplace(worker()->loop(), params_, resources_->regions, resources_->pools);
  if (const Status status = network_->start(resources_->links, engine.manager().acceptor()); !status.ok())
    return status;
  engine.resources().completers = completers();
  if (reports_peer_events_) engine.resources().events.enable();
  engine.manager().go_live(network_->address(), network_->transports(), admits_anyone_);
  if (is_connection_) {
    only_peer_ = &engine.make_only_peer();
  } else {
    engine.use_addresses(av_->table());
    av_->table().add(address_observer_);
    if ((caps_ & FI_SOURCE) != 0)
      engine.receive_queue().report_sources_from(av_->table(), (caps_ & FI_SOURCE_ERR) != 0);
  }
  if (!is_connection_) transmit_.caps = caps_ & kTransmitCaps;
  receive_.caps = caps_ & kReceiveCaps;
  is_enabled_ = true;
  return {};
}

void Endpoint::forget_address(fi_addr_t index) {
  const Worker::Lock lock = worker()->lock();
  if (engine_) engine_->forget(index);
}

}  // namespace tether
