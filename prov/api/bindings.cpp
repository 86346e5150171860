// The queues, counters, contexts and addresses that are bound to an endpoint, and the worker that they lead
// it to.
#include "api/bindings.hpp"

#include "api/capabilities.hpp"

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

template <class Bound>
int Bindings::bind_once(Use<Bound>& place, Bound& bound) {
  if (&bound.domain() != &domain_ || place) return -FI_EINVAL;
  place = Use(bound);
  return 0;
}

int Bindings::bind(::fid* other, uint64_t flags, uint64_t caps, const std::shared_ptr<Worker>& worker) {
  if (Cntr* const counter = Cntr::checked(other)) return bind_counter(*counter, flags, worker);
  if (worker) return -FI_EOPBADSTATE;
  if (Eq* const eq = Eq::checked(other)) return bind_eq(*eq);
  if (Cq* const cq = Cq::checked(other)) return bind_cq(*cq, flags);
  if (Av* const av = Av::checked(other)) return bind_once(av_, *av);
  if (auto* const context = SharedTransmitContext::checked(other))
    return bind_once(transmit_context_, *context);
  auto* const context = SharedReceiveContext::checked(other);
  if (context == nullptr) return -FI_EINVAL;
  if ((caps & kDirectedCaps) == 0) return bind_once(receive_context_, *context);
  log_warning(
      "a shared receive context has no directed receives; open its endpoints without FI_DIRECTED_RECV");
  return -FI_EINVAL;
}

int Bindings::bind_eq(Eq& eq) {
  if (eq_) return -FI_EINVAL;
  eq.refuse_if_inherited();
  eq_ = Use(eq);
  return 0;
}

int Bindings::bind_cq(Cq& cq, uint64_t flags) {
  const bool transmits = (flags & FI_TRANSMIT) != 0;
  const bool receives = (flags & FI_RECV) != 0;
  if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0 || !(transmits || receives))
    return -FI_EBADFLAGS;
  if (&cq.domain() != &domain_ || (transmits && transmit_.cq) || (receives && receive_.cq)) return -FI_EINVAL;
  for (Side* side : {transmits ? &transmit_ : nullptr, receives ? &receive_ : nullptr}) {
    if (side == nullptr) continue;
    side->cq = Use(cq);
    side->forced_flags = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
  }
  return 0;
}

int Bindings::bind_counter(Cntr& counter, uint64_t flags, const std::shared_ptr<Worker>& worker) {
  if ((flags & ~(kMessageDirections | kAccessDirections)) != 0) return -FI_EBADFLAGS;
  if (&counter.domain() != &domain_) return -FI_EINVAL;
  for (size_t i = 0; i < kCounterKinds; ++i) {
    if ((flags & kOperationKinds[i].flag) != 0 && counters_[i]) return -FI_EINVAL;
  }
  // One seat does for all of its kinds, since they are given up together.
  auto seat = worker && flags != 0 ? counter.workers().join(worker) : PollSet<>::Seat();
  if (!seat.ok()) return seat.status().code();
  for (size_t i = 0; i < kCounterKinds; ++i) {
    if ((flags & kOperationKinds[i].flag) == 0) continue;
    counters_[i] = Use(counter);
    seats_.counters[i] = std::exchange(*seat, {});
  }
  return 0;
}

int Bindings::complete(uint64_t caps, bool is_connection) {
  if (!eq_ && domain_.default_eq() != nullptr) eq_ = Use(*domain_.default_eq());
  if (!is_connection && !av_) return -FI_ENOAV;
  if (is_connection && !eq_) return -FI_ENOEQ;
  if ((awaits_transmit_context_ && !transmit_context_) || (awaits_receive_context_ && !receive_context_)) {
    log_warning("this endpoint was opened with FI_SHARED_CONTEXT; bind that context to it before fi_enable");
    return -FI_EOPBADSTATE;
  }
  for (const OperationKind& kind : kOperationKinds) {
    const bool initiates = (caps & kind.flag & ~(FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0;
    const bool has_queue = static_cast<bool>(side(kind.transmits).cq);
    if (initiates && !has_queue && std::ranges::none_of(counters_, &Use<Cntr>::get)) return -FI_ENOCQ;
  }
  return 0;
}

// It is that of the shared receive context, else of the receive queue, the transmit queue or the first
// counter.
Result<std::shared_ptr<Worker>> Bindings::choose_worker() {
  if (receive_context_) return receive_context_->shared_worker();
  const Use<Cq>& cq = receive_.cq ? receive_.cq : transmit_.cq;
  const auto* const counter = std::ranges::find_if(counters_, &Use<Cntr>::get);
  std::shared_ptr<Worker> worker = cq                           ? cq->worker()
                                   : counter != counters_.end() ? (*counter)->workers().any_worker()
                                                                : nullptr;
  if (worker && !worker->is_in_many_wait_objects()) return worker;
  return domain_.make_worker();
}

Result<WorkerResources*> Bindings::join(bool is_connection, ProgressMode mode) {
  auto chosen = choose_worker();
  if (!chosen.ok()) return chosen.status();
  const std::shared_ptr<Worker>& worker = *chosen;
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
  if (is_connection) take(seats.events, eq_->workers().join(worker));  // only a connection has events
  auto resources = status.ok() ? domain_.enter(worker, mode) : status;
  if (resources.ok()) seats_ = std::move(seats);
  return resources;
}

Completers Bindings::completers() const {
  Completers completers;
  for (size_t i = 0; i < kCounterKinds; ++i) {
    const Cq::Workers::Seat& seat = kOperationKinds[i].transmits ? seats_.transmit : seats_.receive;
    completers.*kOperationKinds[i].completer = {seat ? &seat->share : nullptr,
                                                counters_[i] ? &counters_[i]->counter() : nullptr};
  }
  return completers;
}

}  // namespace tether
