// One RDMA port as a worker has it open: its protection domain, its events, and its queues.
#include "link/verbs/nic.hpp"

#include <fcntl.h>

#include "base/log.hpp"

namespace tether {

Result<std::shared_ptr<Nic>> Nic::open(const RdmaPort& port, uint32_t rank, uint32_t depth) {
  auto device = Device::open(port.device);
  if (!device.ok()) return device.status();
  auto nic = std::make_shared<Nic>(port, rank, depth, std::move(*device));
  if (const Status status = nic->set_up(); !status.ok()) return status;
  return nic;
}

Nic::Nic(const RdmaPort& port, uint32_t rank, uint32_t depth, std::unique_ptr<Device> device)
    : name_(port.name()), port_(port.number), rank_(rank), depth_(depth), device_(std::move(device)) {}

Status Nic::set_up() {
  ibv_context& context = device_->context();
  ibv_port_attr port{};
  Ibv<ibv_pd> domain;
  Status status = verbs_status(ibv_query_port(&context, port_, &port));
  if (status.ok()) status = own(domain, ibv_alloc_pd(&context));
  if (!status.ok()) return status;
  largest_message_ = port.max_msg_sz;
  registrar_.emplace(std::move(domain), (facts().device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0);
  const StandardStreamsHold hold;
  return own(channel_, ibv_create_comp_channel(&context));
}

Status Nic::start(EventLoop& loop) {
  loop_ = &loop;
  Status status =
      watch(completion_events_, channel_->fd, Callback<uint32_t>::to<&Nic::on_completion_event>(this));
  if (status.ok())
    status = watch(device_events_, device_->context().async_fd,
                   Callback<uint32_t>::to<&Nic::on_device_event>(this));
  return status;
}

// A Watch owns its descriptor, so it gets a copy.
Status Nic::watch(std::optional<Watch>& watch, int descriptor, Callback<uint32_t> handler) {
  auto copy = non_blocking_copy_of(descriptor);
  return copy.ok() ? watch.emplace(*loop_, std::move(*copy), handler).want(EPOLLIN) : copy.status();
}

// Where little memory may be locked, short queues are better than none.
Result<Queues*> Nic::queues() {
  for (uint32_t depth = depth_; !queues_; depth /= 2) {
    auto queues = Queues::open(*loop_, *registrar_, *channel_, Sizing::of(depth, facts()));
    if (queues.ok()) {
      queues_ = std::move(*queues);
      break;
    }
    registrar_->warn_of_limit(queues.status(), "its queues are shorter, or it is not used");
    if (queues.status().error() != ENOMEM || depth == 1) return queues.status();
  }
  return queues_.get();
}

// A queue other than that of the links has a Callback as its context.
void Nic::on_completion_event(uint32_t /*events*/) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &context) != 0) return;
  ibv_ack_cq_events(queue, 1);
  context != nullptr ? (*static_cast<Callback<>*>(context))() : queues_->on_notified();
}

// A link that is only receiving learns of a fault from these alone.
void Nic::on_device_event(uint32_t /*events*/) {
  ibv_async_event event{};
  if (ibv_get_async_event(&device_->context(), &event) != 0) return;
  ibv_ack_async_event(&event);
  log_info("%s: %s", name_.c_str(), ibv_event_type_str(event.event_type));
  if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
    // Both may stay ready for ever.
    device_events_->stop();
    completion_events_->stop();
  }
  if (!queues_) return;
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      return queues_->fail(event.element.qp->qp_num, Status(FI_EREMOTEIO));
    case IBV_EVENT_PORT_ERR:
      if (event.element.port_num == port_) queues_->fail_all(Status(FI_ENETDOWN));
      return;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
      return queues_->fail_all(Status(FI_ENETDOWN));
    default:
      return;
  }
}

}  // namespace tether
