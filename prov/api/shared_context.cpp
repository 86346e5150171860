// The transmit and receive contexts that several endpoints can share.
#include "api/shared_context.hpp"

#include "api/operations.hpp"
#include "api/provider.hpp"
#include "api/refusing.hpp"

namespace tether {
namespace {

fi_ops_ep shared_receive_ops{.size = sizeof(fi_ops_ep),
                             .cancel = entry_point<&SharedReceiveContext::cancel>,
                             .getopt = entry_point<&SharedReceiveContext::get_option>,
                             .setopt = entry_point<&SharedReceiveContext::set_option>,
                             .tx_ctx = unsupported,
                             .rx_ctx = unsupported,
                             .rx_size_left = unsupported,
                             .tx_size_left = unsupported};

}  // namespace

// MPICH opens an endpoint for each window wherever this call succeeds, so it does only if it was offered.
Result<std::unique_ptr<SharedTransmitContext>> SharedTransmitContext::open(Domain& domain,
                                                                           const fi_tx_attr* attributes,
                                                                           void* context) {
  domain.refuse_if_inherited();
  if (!domain.has_shared_transmit_contexts()) {
    log_info("this domain has no shared transmit contexts; ask for FI_SHARED_CONTEXT in the hints");
    return Status(FI_ENOSYS);
  }
  if (attributes != nullptr && (attributes->caps & ~caps_of(FI_EP_RDM)) != 0) return Status(FI_EINVAL);
  return std::make_unique<SharedTransmitContext>(domain, context);
}

Result<std::unique_ptr<SharedReceiveContext>> SharedReceiveContext::open(Domain& domain,
                                                                         const fi_rx_attr* attributes,
                                                                         void* context) {
  const fi_rx_attr asked = attributes != nullptr ? *attributes : fi_rx_attr{};
  if ((asked.caps & ~caps_of(FI_EP_RDM)) != 0) return Status(FI_EINVAL);
  auto params = current_params();
  if (!params.ok()) return params.status();
  domain.refuse_if_inherited();
  auto shared = std::make_unique<SharedReceiveContext>(domain, asked.op_flags, context);
  const Domain::Lock lock = domain.lock();
  auto worker = domain.make_worker();
  if (!worker.ok()) return worker.status();
  auto resources = domain.enter(*worker, params->progress);
  if (!resources.ok()) return resources.status();
  shared->resources_ = *resources;
  const Worker::Lock worker_lock = shared->lock();
  shared->receives_.emplace((*worker)->loop(), *params, (*resources)->pools.buffers);
  return shared;
}

SharedReceiveContext::SharedReceiveContext(Domain& domain, uint64_t op_flags, void* context)
    : Object(FI_CLASS_SRX_CTX, context),
      domain_(domain),
      receive_{.op_flags = op_flags & kReceiveOpFlags, .caps = kMessageCaps | FI_RECV} {
  ops = &shared_receive_ops;
  refuse_all(cm);
  msg = &shared_message_ops;
  tagged = &shared_tagged_ops;
  refuse_all(rma);
  refuse_all(atomic);
  refuse_all<FI_ENOSYS>(collective);
}

SharedReceiveContext::~SharedReceiveContext() {
  if (resources_ == nullptr) return;
  const BiasedLock::Guard domain_lock(domain_->mutex());
  {
    const Worker::Lock worker_lock = worker()->lock();
    receives_.reset();
  }
  domain_->leave(*resources_);
}

Worker::Lock SharedReceiveContext::lock() const {
  domain_->refuse_if_inherited();
  return worker()->lock();
}

int SharedReceiveContext::control(int command, void* argument) {
  const Worker::Lock held = lock();
  if (command == FI_ENABLE) return 0;
  return exchange_op_flags(command, argument, nullptr, &receive_);
}

int SharedReceiveContext::get_option(int level, int name, void* value, size_t* length) {
  const Worker::Lock held = lock();
  return level == FI_OPT_ENDPOINT && name == FI_OPT_MIN_MULTI_RECV
             ? give_option(multi_receive_minimum_, value, length)
             : -FI_ENOPROTOOPT;
}

int SharedReceiveContext::set_option(int level, int name, const void* value, size_t length) {
  const Worker::Lock held = lock();
  return level == FI_OPT_ENDPOINT && name == FI_OPT_MIN_MULTI_RECV
             ? take_option(multi_receive_minimum_, value, length)
             : -FI_ENOPROTOOPT;
}

ssize_t SharedReceiveContext::cancel(void* context) {
  const Worker::Lock held = lock();
  if (!has_queue()) return -FI_ENOCQ;
  if (context != nullptr) receive_queue().cancel(context);
  return 0;
}

}  // namespace tether
