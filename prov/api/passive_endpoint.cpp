// The passive endpoint: listens for FI_EP_MSG connections, and holds each request until it is answered.
#include "api/passive_endpoint.hpp"

#include <rdma/fi_cm.h>

#include <tuple>

#include "api/options.hpp"
#include "api/provider.hpp"

namespace tether {
namespace {

fi_ops request_ops{
    .size = sizeof(fi_ops),
    .close =
        [](fid* handle) { return control_call([&] { return RequestHandle::checked(handle)->close(); }); },
    .bind = unsupported,
    .control = unsupported,
    .ops_open = unsupported,
    .tostr = unsupported,
    .ops_set = unsupported};

fi_ops_ep option_ops{.size = sizeof(fi_ops_ep),
                     .cancel = unsupported,
                     .getopt = entry_point<&PassiveEndpoint::get_option>,
                     .setopt = entry_point<&PassiveEndpoint::set_option>,
                     .tx_ctx = unsupported,
                     .rx_ctx = unsupported,
                     .rx_size_left = unsupported,
                     .tx_size_left = unsupported};

fi_ops_cm listener_ops{.size = sizeof(fi_ops_cm),
                       .setname = entry_point<&PassiveEndpoint::set_name>,
                       .getname = entry_point<&PassiveEndpoint::get_name>,
                       .getpeer = unsupported,
                       .connect = unsupported,
                       .listen = entry_point<&PassiveEndpoint::listen>,
                       .accept = unsupported,
                       .reject = entry_point<&PassiveEndpoint::reject>,
                       .shutdown = unsupported,
                       .join = unsupported};

}  // namespace

RequestHandle* RequestHandle::checked(::fid* handle) {
  return handle != nullptr && handle->ops == &request_ops ? static_cast<RequestHandle*>(handle) : nullptr;
}

RequestHandle::RequestHandle(ConnectionRequest call, Address listener)
    : ::fid{FI_CLASS_CONNREQ, nullptr, &request_ops},
      key_(call.key),
      call_(std::move(call)),
      listener_(std::move(listener)) {}

int RequestHandle::close() { return owner_.is_another_process() || reject({}) ? 0 : -FI_EINVAL; }

std::optional<ConnectionRequest> RequestHandle::take_call() {
  // Once it counts as answered, another thread may drop the passive endpoint's share.
  const auto alive = weak_from_this().lock();
  if (answered_.exchange(true)) return std::nullopt;
  return std::move(call_);
}

bool RequestHandle::reject(const PrivateData& data) {
  const Hello rejection{.verdict = Verdict::kRejected, .sender = listener_, .data = data};
  const std::optional<ConnectionRequest> call = take_call();
  if (call) std::ignore = call->answer(rejection);  // a caller that has gone needs no answer
  return call.has_value();
}

std::optional<PrivateData> private_data_from(const void* data, size_t length) {
  if (length > kLargestPrivateData || (data == nullptr && length > 0)) return std::nullopt;
  const auto* const bytes = static_cast<const std::byte*>(data);
  return PrivateData(bytes, bytes + length);
}

Result<std::unique_ptr<PassiveEndpoint>> PassiveEndpoint::open(Fabric& fabric, const fi_info* info,
                                                               void* context) {
  const auto format = info != nullptr ? AddressFormat::from(info->addr_format) : std::nullopt;
  if (!format || info->ep_attr == nullptr || info->ep_attr->type != FI_EP_MSG) return Status(FI_EINVAL);
  auto params = params_for(*info, {});
  auto source = params.ok() ? source_in(*info, *format, *params) : params.status();
  auto worker = source.ok() ? Worker::open() : source.status();
  if (!worker.ok()) return worker.status();
  auto endpoint =
      std::make_unique<PassiveEndpoint>(fabric, copy_of(info), *format, *params, std::move(*worker), context);
  if (const Status status = endpoint->bind_to(*source); !status.ok()) return status;
  return endpoint;
}

PassiveEndpoint::PassiveEndpoint(Fabric& fabric, Info info, AddressFormat format, Params params,
                                 std::shared_ptr<Worker> worker, void* context)
    : Object(FI_CLASS_PEP, context),
      fabric_(fabric),
      info_(std::move(info)),
      format_(format),
      params_(std::move(params)),
      worker_(std::move(worker)) {
  worker_->mutex().never_bias();
  ops = &option_ops;
  cm = &listener_ops;
}

PassiveEndpoint::~PassiveEndpoint() {
  seat_.reset();
  if (eq_) eq_->forget(fid);
  guarded([&] {
    // A request that has an endpoint by now may still be accepted.
    for (const std::shared_ptr<RequestHandle>& request : requests_) {
      if (request.use_count() == 1 && request->reject({})) fabric_->keep(request);
    }
    return 0;
  });
}

Worker::Lock PassiveEndpoint::lock() {
  if (is_inherited()) throw InheritedObject();
  return worker_->lock();
}

Status PassiveEndpoint::bind_to(const Address& wanted) {
  auto network = Network::open(params_, devices_, wanted, Network::Role::kListens);
  if (const Status status = network.ok() ? (*network)->start(links_, acceptor_) : network.status();
      !status.ok())
    return status;
  network_ = std::move(*network);
  admits_anyone_ = admits_anyone(wanted, format_);
  return {};
}

Address PassiveEndpoint::address() {
  const Worker::Lock held = lock();
  return network_->address();
}

int PassiveEndpoint::bind(::fid* other, uint64_t /*flags*/) {
  Eq* const eq = Eq::checked(other);
  const Worker::Lock held = lock();
  if (eq == nullptr || eq_) return -FI_EINVAL;
  eq->refuse_if_inherited();
  eq_ = Use(*eq);
  return 0;
}

// The kernel's longest backlog is always taken.
int PassiveEndpoint::control(int command, void* argument) {
  return command != FI_BACKLOG ? -FI_ENOSYS : argument != nullptr ? 0 : -FI_EINVAL;
}

int PassiveEndpoint::get_name(void* address, size_t* length) {
  return format_.give(this->address(), address, length);
}

int PassiveEndpoint::set_name(void* address, size_t length) {
  const Worker::Lock held = lock();
  if (listening_) return -FI_EOPBADSTATE;
  const auto wanted = format_.decode(address, length);
  return wanted ? bind_to(*wanted).code() : -FI_EINVAL;
}

int PassiveEndpoint::get_option(int level, int name, void* value, size_t* length) {
  const Worker::Lock held = lock();
  if (level == FI_OPT_ENDPOINT && name == FI_OPT_CM_DATA_SIZE)
    return give_option(kLargestPrivateData, value, length);
  return name == EndpointOptions::kSharedMemoryPermitted ? options_.get(level, name, value, length)
                                                         : -FI_ENOPROTOOPT;
}

int PassiveEndpoint::set_option(int level, int name, const void* value, size_t length) {
  const Worker::Lock held = lock();
  return name == EndpointOptions::kSharedMemoryPermitted
             ? options_.set(level, name, value, length, listening_)
             : -FI_ENOPROTOOPT;
}

int PassiveEndpoint::listen() {
  Worker::Lock held = lock();
  if (!eq_) return -FI_ENOEQ;
  if (std::exchange(listening_, true)) return -FI_EOPBADSTATE;
  if (!options_.permits_shared_memory()) network_->do_without_shared_memory();
  acceptor_.open(network_->address().id, network_->transports(), admits_anyone_);
  const int result = guarded([&] {
    const Worker::Unlocked unlocked(held);  // the queue's own lock comes first
    auto seat = eq_->workers().join(worker_);
    if (seat.ok()) seat_ = std::move(*seat);
    return seat.status().code();
  });
  listening_ = result == 0;
  return result;
}

void PassiveEndpoint::on_request(ConnectionRequest& call) {
  const Hello hello = call.request;
  std::erase_if(requests_, std::mem_fn(&RequestHandle::is_answered));
  Info info = copy_of(info_.get());
  format_.store(network_->address(), info->src_addr, info->src_addrlen);
  format_.store(hello.sender, info->dest_addr, info->dest_addrlen);
  info->handle =
      requests_.emplace_back(std::make_shared<RequestHandle>(std::move(call), network_->address())).get();
  eq_->post(FI_CONNREQ, fid, std::move(info), hello.data);
}

int PassiveEndpoint::reject(::fid* handle, const void* data, size_t length) {
  const Worker::Lock held = lock();
  const auto private_data = private_data_from(data, length);
  const auto request =
      std::ranges::find_if(requests_, [&](const auto& kept) { return kept.get() == handle; });
  if (!private_data || request == requests_.end() || !(*request)->reject(*private_data)) return -FI_EINVAL;
  requests_.erase(request);
  return 0;
}

}  // namespace tether
