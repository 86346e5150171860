// The endpoint: its bindings, its life, and the checks on every operation.
#include "api/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <unistd.h>

#include "api/capabilities.hpp"
#include "api/hints.hpp"
#include "api/operations.hpp"
#include "api/provider.hpp"
#include "base/interfaces.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

fi_ops_ep endpoint_ops{
    .size = sizeof(fi_ops_ep),
    .cancel = [](fid_t endpoint,
                 void* context) { return guarded([&] { return Endpoint::of(endpoint).cancel(context); }); },
    .getopt = [](fid_t, int, int, void*, size_t*) { return -FI_ENOPROTOOPT; },
    .setopt = [](fid_t, int, int, const void*, size_t) { return -FI_ENOPROTOOPT; },
    .tx_ctx = unsupported,
    .rx_ctx = unsupported,
    .rx_size_left = unsupported,
    .tx_size_left = unsupported};

fi_ops_cm name_ops{.size = sizeof(fi_ops_cm),
                   .setname =
                       [](fid_t endpoint, void* address, size_t length) {
                         return guarded([&] { return Endpoint::of(endpoint).set_name(address, length); });
                       },
                   .getname = [](fid_t endpoint, void* address,
                                 size_t* length) { return Endpoint::of(endpoint).get_name(address, length); },
                   .getpeer = unsupported,
                   .connect = unsupported,
                   .listen = unsupported,
                   .accept = unsupported,
                   .reject = unsupported,
                   .shutdown = unsupported,
                   .join = unsupported};

Result<Address> source_of(const fi_info& info, AddressFormat format, const Params& params) {
  if (info.src_addr != nullptr) {
    const auto address = format.decode(info.src_addr, info.src_addrlen);
    return address ? Result<Address>(*address) : Status(FI_EINVAL);
  }
  auto ips = usable_ips(params.interfaces, format.family());
  if (!ips.ok()) return ips.status();
  return format.is_native() ? Address::with_ips(*ips, 0) : Address::at({ips->front(), 0});
}

}  // namespace

Result<std::unique_ptr<Endpoint>> Endpoint::open(Domain& domain, const fi_info* info, void* context) {
  auto params = current_params();
  if (!params.ok()) return params.status();
  if (info == nullptr || info->ep_attr == nullptr || info->ep_attr->type != FI_EP_RDM ||
      (info->caps & ~kAllCaps) != 0) {
    return Status(FI_EINVAL);
  }
  auto source = source_of(*info, domain.address_format(), *params);
  auto reactor = source.ok() ? Reactor::open() : source.status();
  if (!reactor.ok()) return reactor.status();
  auto endpoint = std::make_unique<Endpoint>(domain, *info, *params, std::move(*reactor), context);
  if (const Status status = endpoint->listen(*source); !status.ok()) return status;
  return endpoint;
}

Endpoint::Endpoint(Domain& domain, const fi_info& info, const Params& params,
                   std::unique_ptr<Reactor> reactor, void* context)
    : Object(FI_CLASS_EP, context),
      domain_(domain),
      caps_(completed_caps(info.caps)),
      inject_size_(tether::inject_size(params)),
      process_(getpid()),
      reactor_(std::move(reactor)),
      engine_(std::in_place, *reactor_, params) {
  if (info.tx_attr != nullptr) transmit_.op_flags = info.tx_attr->op_flags & kTransmitOpFlags;
  if (info.rx_attr != nullptr) receive_.op_flags = info.rx_attr->op_flags & kReceiveOpFlags;
  ops = &endpoint_ops;
  cm = &name_ops;
  msg = &message_ops;
  tagged = &tagged_ops;
  rma = &rma_ops;
  atomic = &atomic_ops;
  collective = &collective_ops;
}

Status Endpoint::listen(const Address& wanted) {
  auto network = Network::open(engine_->resources().params, wanted, *reactor_, engine_->switchboard());
  if (!network.ok()) return network.status();
  network_ = std::move(*network);
  // A named port, like a sockaddr, is all that its callers have.
  const bool admits_anyone = wanted.port != 0 || !domain_->address_format().is_native();
  engine_->switchboard().go_live(network_->address(), network_->transports(), admits_anyone);
  return {};
}

int Endpoint::bind(::fid* other, uint64_t flags) {
  const Domain::Lock lock = domain_->lock();
  if (enabled_) return -FI_EOPBADSTATE;
  if (Cq* const cq = Cq::checked(other)) return bind_cq(*cq, flags);
  if (Av* const av = Av::checked(other); av != nullptr && &av->domain() == domain_.get() && !av_) {
    av_ = Use(*av);
    return 0;
  }
  if (Eq* const eq = Eq::checked(other); eq != nullptr && !eq_) {
    eq_ = Use(*eq);
    return 0;
  }
  return -FI_EINVAL;
}

int Endpoint::bind_cq(Cq& cq, uint64_t flags) {
  if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0 ||
      (flags & (FI_TRANSMIT | FI_RECV)) == 0)
    return -FI_EBADFLAGS;
  const bool transmits = (flags & FI_TRANSMIT) != 0;
  const bool receives = (flags & FI_RECV) != 0;
  if (&cq.domain() != domain_.get() || (transmits && transmit_.cq) || (receives && receive_.cq))
    return -FI_EINVAL;
  for (Side* side : {transmits ? &transmit_ : nullptr, receives ? &receive_ : nullptr}) {
    if (side == nullptr) continue;
    side->cq = Use(cq);
    side->always = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
  }
  return 0;
}

int Endpoint::control(int command, void* argument) {
  const Domain::Lock lock = domain_->lock();
  if (command == FI_ENABLE) return enable();
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  return argument != nullptr ? exchange_op_flags(command == FI_SETOPSFLAG, *static_cast<uint64_t*>(argument))
                             : -FI_EINVAL;
}

int Endpoint::exchange_op_flags(bool set, uint64_t& flags) {
  const uint64_t direction = flags & (FI_TRANSMIT | FI_RECV);
  if (direction != FI_TRANSMIT && direction != FI_RECV) return -FI_EINVAL;
  Side& side = direction == FI_TRANSMIT ? transmit_ : receive_;
  if (!set) {
    flags = side.op_flags;
    return 0;
  }
  if ((flags & ~(direction | (direction == FI_TRANSMIT ? kTransmitOpFlags : kReceiveOpFlags))) != 0)
    return -FI_EBADFLAGS;
  side.op_flags = flags & ~direction;
  return 0;
}

boost::container::static_vector<Waiter*, 3> Endpoint::waiters() {
  boost::container::static_vector<Waiter*, 3> all{&domain_->endpoints()};
  for (const Side* side : {&transmit_, &receive_}) {
    if (side->cq) all.push_back(&side->cq->waiter());
  }
  return all;
}

int Endpoint::enable() {
  if (enabled_) return 0;
  if (!av_) return -FI_ENOAV;
  if (((caps_ & FI_SEND) != 0 && !transmit_.cq) || ((caps_ & FI_RECV) != 0 && !receive_.cq)) return -FI_ENOCQ;
  for (Waiter* waiter : waiters()) {
    if (const Status status = waiter->attach(*reactor_); !status.ok()) return status.code();
  }
  engine_->use_addresses(av_->table(), (caps_ & FI_SOURCE) != 0);
  if (transmit_.cq) engine_->resources().transmit.bind(&transmit_.cq->queue());
  if (receive_.cq) engine_->resources().receive.bind(&receive_.cq->queue());
  transmit_.caps = caps_ & kTransmitCaps;
  receive_.caps = caps_ & kReceiveCaps;
  enabled_ = true;
  return 0;
}

int Endpoint::get_name(void* address, size_t* length) {
  if (length == nullptr) return -FI_EINVAL;
  const Domain::Lock lock = domain_->lock();
  return copy_out(view_of(domain_->address_format().encode(network_->address())), address, length)
             ? 0
             : -FI_ETOOSMALL;
}

int Endpoint::set_name(const void* address, size_t length) {
  const Domain::Lock lock = domain_->lock();
  if (enabled_) return -FI_EOPBADSTATE;
  const auto wanted = address != nullptr ? domain_->address_format().decode(address, length) : std::nullopt;
  return wanted ? listen(*wanted).code() : -FI_EINVAL;
}

ssize_t Endpoint::cancel(const void* context) {
  const Domain::Lock lock = domain_->lock();
  // An operation that is past cancelling completes as usual, and that is no error.
  if (context != nullptr) engine_->cancel(context);
  return 0;
}

Endpoint::~Endpoint() {
  Domain::Lock lock = domain_->lock();
  // A forked child has no claim on the connections, and says nothing to the peers.
  if (enabled_ && process_ == getpid()) {
    guarded([&] {
      wind_down(lock);
      if (engine_->resources().params.stats) write_to_stderr(describe(engine_->resources().statistics));
      return 0;
    });
  }
  for (Waiter* waiter : waiters()) waiter->detach(*reactor_);
  engine_.reset();  // under the lock, since the address vector knows it
}

void Endpoint::wind_down(Domain::Lock& lock) {
  const Time start = now();
  const Time deadline = start + engine_->resources().params.timeout;
  engine_->wind_down();
  // Those who are calling just now get a goodbye, and need not dial until their time runs out.
  for (int step = 0; step < 2; ++step) reactor_->poll_everything();  // their connections, then their hellos
  while (!engine_->wind_down()) {
    if (now() >= deadline) engine_->abandon();
    reactor_->poll_everything();
    // A peer that has to take our last messages may be another endpoint of this thread.
    domain_->endpoints().poll();
    const bool locked = lock.owns_lock();
    if (locked) lock.unlock();
    if (now() - start > 1ms) std::this_thread::sleep_for(100us);
    if (locked) lock.lock();
  }
}

}  // namespace tether
