// One RDMA port as a worker has it open: its events and its queues.
#include "link/verbs/nic.hpp"

#include <sys/eventfd.h>

#include "base/log.hpp"

namespace tether {

Result<std::shared_ptr<Nic>> Nic::open(DeviceTable& devices, const RdmaPort& port, uint32_t rank,
                                       uint32_t depth) {
  auto device = devices.get<Device>(port.device);
  if (!device.ok()) return device.status();
  auto nic = std::make_shared<Nic>(port, rank, depth, std::move(*device));
  if (const Status status = nic->set_up(); !status.ok()) return status;
  return nic;
}

Nic::Nic(const RdmaPort& port, uint32_t rank, uint32_t depth, std::shared_ptr<Device> device)
    : name_(port.name()), port_(port.number), rank_(rank), depth_(depth), device_(std::move(device)) {}

Status Nic::set_up() {
  ibv_context& context = device_->context();
  ibv_port_attr port{};
  const Status status = verbs_status(ibv_query_port(&context, port_, &port));
  auto domain = status.ok() ? device_->protection_domain() : status;
  if (!domain.ok()) return domain.status();
  largest_message_ = port.max_msg_sz;
  registrar_.emplace(device_, **domain);
  const StandardStreamsHold hold;
  return own(channel_, ibv_create_comp_channel(&context));
}

Status Nic::start(EventLoop& loop) {
  loop_ = &loop;
  Fd doorbell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!doorbell.valid()) return Status::from_errno();
  mailbox_.doorbell = doorbell.get();
  Status status =
      mail_.emplace(loop, std::move(doorbell), Callback<uint32_t>::to<&Nic::on_mail>(this)).want(EPOLLIN);
  device_->add(mailbox_);
  if (status.ok())
    status = watch(completion_events_, channel_->fd, Callback<uint32_t>::to<&Nic::on_completion_event>(this));
  if (status.ok())
    status = watch(device_events_, device_->context().async_fd,
                   Callback<uint32_t>::to<&Nic::on_device_readable>(this));
  return status;
}

// A Watch owns its descriptor, so it gets a copy.
Status Nic::watch(std::optional<Watch>& watch, int fd, Callback<uint32_t> handler) {
  auto copy = non_blocking_copy_of(fd);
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

void Nic::on_mail(uint32_t /*events*/) {
  for (const Device::Event& event : device_->take_events(mailbox_)) on_device_event(event);
}

// A link that is only receiving learns of a fault from these alone.
void Nic::on_device_event(const Device::Event& event) {
  log_info("%s: %s", name_.c_str(), ibv_event_type_str(event.type));
  if (event.type == IBV_EVENT_DEVICE_FATAL) {
    // Both may stay ready for ever.
    device_events_->stop();
    completion_events_->stop();
  }
  if (!queues_) return;
  const bool is_of_ours = event.queue == queues_->completions() || event.queue == queues_->receives();
  const bool is_of_a_queue = event.type == IBV_EVENT_CQ_ERR || event.type == IBV_EVENT_SRQ_ERR;
  if (is_of_ours && !is_of_a_queue) return queues_->fail(event.number, Status(FI_EREMOTEIO));
  if (is_of_ours || event.type == IBV_EVENT_DEVICE_FATAL ||
      (event.type == IBV_EVENT_PORT_ERR && event.number == port_))
    queues_->fail_all(Status(FI_ENETDOWN));
}

}  // namespace tether
