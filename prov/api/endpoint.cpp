// The active endpoint: its options and its life.
#include "api/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

#include "api/capabilities.hpp"
#include "api/operations.hpp"
#include "api/options.hpp"
#include "api/provider.hpp"

namespace tether {
namespace {

using namespace std::chrono_literals;

fi_ops_ep endpoint_ops{.size = sizeof(fi_ops_ep),
                       .cancel = entry_point<&Endpoint::cancel>,
                       .getopt = entry_point<&Endpoint::get_option>,
                       .setopt = entry_point<&Endpoint::set_option>,
                       .tx_ctx = unsupported,
                       .rx_ctx = unsupported,
                       .rx_size_left = unsupported,
                       .tx_size_left = unsupported};

// For a call that enables the endpoint if the program has not.
template <auto method, class... Args>
int enabling_entry_point(fid_ep* handle, Args... arguments) {
  const int error = entry_point<&Endpoint::bind_default_eq, int>(handle);
  return error != 0 ? error : entry_point<method, int>(handle, arguments...);
}

fi_ops_cm connection_ops{.size = sizeof(fi_ops_cm),
                         .setname = entry_point<&Endpoint::set_name>,
                         .getname = entry_point<&Endpoint::get_name>,
                         .getpeer = entry_point<&Endpoint::get_peer>,
                         .connect = enabling_entry_point<&Endpoint::connect>,
                         .listen = unsupported,
                         .accept = enabling_entry_point<&Endpoint::accept>,
                         .reject = unsupported,
                         .shutdown = entry_point<&Endpoint::shut_down>,
                         .join = unsupported};

fi_ops_collective collective_ops{sizeof(fi_ops_collective),
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported,
                                 unsupported};

}  // namespace

Result<std::unique_ptr<Endpoint>> Endpoint::open(Domain& domain, const fi_info* info, void* context) {
  domain.refuse_if_inherited();
  if (info == nullptr || info->ep_attr == nullptr) return Status(FI_EINVAL);
  const fi_ep_type type = info->ep_attr->type;
  if ((type != FI_EP_RDM && type != FI_EP_MSG) || (info->caps & ~caps_of(type)) != 0)
    return Status(FI_EINVAL);
  auto params = params_for(*info, domain.key());
  if (!params.ok()) return params.status();
  PassiveEndpoint* const namesake = PassiveEndpoint::checked(info->handle);
  RequestHandle* const request = type == FI_EP_MSG ? RequestHandle::checked(info->handle) : nullptr;
  if (request != nullptr && params->has_key_from_program && params->key != request->key()) {
    log_warning(
        "this request was not admitted by the accepting endpoint's key; give the passive endpoint that "
        "auth_key");
    return Status(FI_EINVAL);
  }
  if (request != nullptr) params->key = request->key();
  auto source = request != nullptr    ? request->listener()
                : namesake != nullptr ? namesake->address()
                                      : source_in(*info, domain.address_format(), *params);
  auto loop = source.ok() ? EventLoop::open() : source.status();
  if (!loop.ok()) return loop.status();

  auto endpoint = std::make_unique<Endpoint>(domain, *info, *params, std::move(*loop), context);
  if (type == FI_EP_MSG) endpoint->only_peer_ = &endpoint->engine_->make_only_peer();
  if (request != nullptr) endpoint->request_ = request->shared_from_this();
  if (const Status status = endpoint->take_address(*source); !status.ok()) return status;
  const Domain::Lock lock = domain.lock();
  domain.members().insert(endpoint.get());
  return endpoint;
}

Endpoint::Endpoint(Domain& domain, const fi_info& info, const Params& params, std::unique_ptr<EventLoop> loop,
                   void* context)
    : Object(FI_CLASS_EP, context),
      domain_(domain),
      caps_(completed_caps(info.caps, info.ep_attr->type)),
      inject_size_(tether::inject_size(params)),
      loop_(std::move(loop)),
      engine_(std::in_place, *loop_, params, domain.regions()) {
  if (info.tx_attr != nullptr) transmit_.op_flags = info.tx_attr->op_flags & kTransmitOpFlags;
  if (info.rx_attr != nullptr) receive_.op_flags = info.rx_attr->op_flags & kReceiveOpFlags;
  ops = &endpoint_ops;
  cm = &connection_ops;
  msg = &message_ops;
  tagged = &tagged_ops;
  rma = &rma_ops;
  atomic = &atomic_ops;
  collective = &collective_ops;
}

Status Endpoint::take_address(const Address& wanted) {
  ConnectionManager& manager = engine_->manager();
  auto network = Network::open(engine_->resources().params, wanted, *loop_,
                               only_peer_ == nullptr ? &manager.acceptor() : nullptr);
  if (!network.ok()) return network.status();
  network_ = std::move(*network);
  manager.go_live(network_->address(), network_->transports(),
                  only_peer_ == nullptr && admits_anyone(wanted, domain_->address_format()));
  return {};
}

PerLinkKind<Statistics> Endpoint::statistics() {
  PerLinkKind<Statistics> all = engine_->resources().statistics;
  static_cast<WorkCounts&>(all[LinkKind::kVerbs]) = network_->work_counts();
  return all;
}

int Endpoint::refusal(uint64_t needed) const {
  return !enabled_ ? -FI_EOPBADSTATE : (caps_ & needed) != needed ? -FI_EOPNOTSUPP : -FI_ENOTCONN;
}

int Endpoint::control(int command, void* argument) {
  if (const int error = command == FI_ENABLE ? bind_default_eq() : 0) return error;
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

int Endpoint::get_option(int level, int name, void* value, size_t* length) {
  const Domain::Lock lock = domain_->lock();
  if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
  if (name == FI_OPT_MIN_MULTI_RECV) return give_option(multi_receive_minimum_, value, length);
  return name == FI_OPT_CM_DATA_SIZE && only_peer_ != nullptr
             ? give_option(kLargestPrivateData, value, length)
             : -FI_ENOPROTOOPT;
}

int Endpoint::set_option(int level, int name, const void* value, size_t length) {
  const Domain::Lock lock = domain_->lock();
  return level == FI_OPT_ENDPOINT && name == FI_OPT_MIN_MULTI_RECV
             ? take_option(multi_receive_minimum_, value, length)
             : -FI_ENOPROTOOPT;
}

int Endpoint::get_name(void* address, size_t* length) {
  const Domain::Lock lock = domain_->lock();
  return domain_->address_format().give(network_->address(), address, length);
}

int Endpoint::set_name(void* address, size_t length) {
  const Domain::Lock lock = domain_->lock();
  if (enabled_) return -FI_EOPBADSTATE;
  const auto wanted = domain_->address_format().decode(address, length);
  return wanted ? take_address(*wanted).code() : -FI_EINVAL;
}

ssize_t Endpoint::cancel(void* context) {
  const Domain::Lock lock = domain_->lock();
  // An operation that is past cancelling completes as usual, and that is no error.
  if (context != nullptr) engine_->cancel(context);
  return 0;
}

Endpoint::~Endpoint() {
  guarded([&] {
    Domain::Lock lock = domain_->lock();
    closing_ = true;
    if (request_) request_->reject({});  // unless it was accepted
    if (enabled_) wind_down(lock);
    return 0;
  });
  if (eq_) {
    eq_->detach(*loop_);
    eq_->forget(fid);
  }
  const Domain::Lock lock = domain_->lock();
  leave_waiters();
  domain_->members().erase(this);
  // Under the lock, since the address vector knows the engine, and the regions know both.
  engine_.reset();
  network_.reset();
}

void Endpoint::wind_down(Domain::Lock& lock) {
  const Time start = now();
  engine_->wind_down();
  // Those who are calling just now get a goodbye, and need not dial until their time runs out.
  for (int step = 0; step < 2; ++step) loop_->poll_everything();  // their connections, then their hellos
  while (!engine_->wind_down()) {
    loop_->poll_everything();
    // A peer that has to take our last messages may be another endpoint of this thread.
    domain_->endpoints().poll();
    const Domain::Unlocked unlocked(lock);
    nap_while_closing(start);
  }
  if (engine_->resources().params.stats) write_to_stderr(describe(statistics()));
}

void Endpoint::leave_waiters() {
  for (Waiter* waiter : waiters()) waiter->detach(*loop_);
}

bool Endpoint::wind_down_for_exit() {
  closing_ = true;
  return !enabled_ || engine_->wind_down_for_exit();
}

// Most peers answer within the first millisecond. One that computes may take minutes.
void nap_while_closing(Time start) {
  const Duration waited = now() - start;
  if (waited >= 1ms) std::this_thread::sleep_for(std::clamp<Duration>(waited / 64, 100us, 4ms));
}

}  // namespace tether
