// One RDMA port as a worker has it open: its events and its queues.
#include "link/verbs/nic.hpp"

#include <sys/eventfd.h>

#include "base/log.hpp"

namespace tether {

constexpr size_t kMostRings = 16;
// With less, a peer gets so few pieces for each round trip that TCP is faster.
constexpr uint32_t kLeastUsefulDepth = 8;
constexpr Duration kPauseAfterShortage = std::chrono::minutes(1);

NicSettings NicSettings::of(const Params& params, uint32_t rank) {
  return {.rank = rank,
          .depth = static_cast<uint32_t>(params.verbs_depth.value_or(kUsualVerbsDepth)),
          .least_depth = params.links[LinkKind::kTcp] ? kLeastUsefulDepth : 1,
          .sends_of_a_link = static_cast<uint32_t>(params.verbs_depth.value_or(kUsualSendsOfALink)),
          .memory = Registrar::Settings::of(params)};
}

Result<std::shared_ptr<Nic>> Nic::open(DeviceTable& devices, const RdmaPort& port,
                                       const NicSettings& settings) {
  auto device = devices.get<Device>(port.device);
  if (!device.ok()) return device.status();
  auto nic = std::make_shared<Nic>(port, settings, std::move(*device));
  if (const Status status = nic->set_up(); !status.ok()) return status;
  return nic;
}

Nic::Nic(const RdmaPort& port, const NicSettings& settings, std::shared_ptr<Device> device)
    : name_(port.name()), port_(port.number), settings_(settings), device_(std::move(device)) {}

Status Nic::set_up() {
  const Status status = read_table();
  auto domain = status.ok() ? device_->protection_domain() : status;
  if (!domain.ok()) return domain.status();
  largest_message_ = table_->facts().max_msg_sz;
  registrar_.emplace(device_, **domain, settings_.memory);
  const StandardStreamsHold hold;
  return own(channel_, ibv_create_comp_channel(&device_->context()));
}

Status Nic::start(EventLoop& loop) {
  loop_ = &loop;
  Fd doorbell(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!doorbell.valid()) return Status::from_errno();
  mailbox_.doorbell = doorbell.get();
  Status status =
      mail_.emplace(loop, std::move(doorbell), Callback<uint32_t>::to<&Nic::on_mail>(this)).want(EPOLLIN);
  device_->add(mailbox_);
  table_.reset();  // no event has reached it so far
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

Status Nic::read_table() {
  table_.reset();
  auto table = PortTable::read(*device_, port_);
  if (table.ok()) table_ = std::move(*table);
  return table.status();
}

// A port that has no address is asked each time, since an interface may gain one with no event.
Result<PortAddress> Nic::address_towards(const Gid& peer, const Params& params) {
  if (const Status status = table_ ? Status() : read_table(); !status.ok()) return status;
  auto address = table_->address_towards(peer, params);
  if (!address.ok()) table_.reset();
  return address;
}

// Where little memory may be locked, shorter queues are better than none.
Result<std::shared_ptr<Queues>> Nic::queues() {
  if (queues_ && !queues_->has_failed()) return queues_;
  queues_.reset();
  Status shortage;
  for (uint32_t depth = settings_.depth;; depth /= 2) {
    auto queues =
        Queues::open(*loop_, *registrar_, *channel_, Sizing::of(depth, settings_.sends_of_a_link, facts()));
    if (queues.ok()) {
      registrar_->warn_of_limit(shortage, "its queues are shorter");
      return queues_ = *queues;
    }
    shortage = queues.status();
    if (shortage.error() != ENOMEM || depth / 2 < settings_.least_depth) break;
  }
  const bool has_tcp = settings_.least_depth > 1;
  registrar_->warn_of_limit(shortage, has_tcp ? "peers are reached over TCP" : "it is not used");
  if (has_tcp && shortage.error() == ENOMEM) next_try_ = now() + kPauseAfterShortage;
  return shortage;
}

const PinnedBuffers* Nic::free_ring() {
  const auto found = std::ranges::find_if(
      rings_, [](const PinnedBuffers& ring) { return ring.registration().use_count() == 1; });
  if (found != rings_.end()) return &*found;
  if (rings_.size() == kMostRings) return nullptr;
  auto ring = PinnedBuffers::make(*registrar_, kInboxRingLines, kInboxRingLine, registrar_->local_access());
  return ring.ok() ? &rings_.emplace_back(std::move(*ring)) : nullptr;
}

// Each queue has a Callback as its context.
void Nic::on_completion_event(uint32_t /*events*/) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &context) != 0) return;
  ibv_ack_cq_events(queue, 1);
  (*static_cast<Callback<>*>(context))();
}

void Nic::on_mail(uint32_t /*events*/) {
  for (const Device::Event& event : device_->take_events(mailbox_)) on_device_event(event);
}

// A link that is only receiving learns of a fault from these alone.
void Nic::on_device_event(const Device::Event& event) {
  log_info("%s: %s", name_.c_str(), ibv_event_type_str(event.type));
  switch (event.type) {
    case IBV_EVENT_DEVICE_FATAL:
      // Both may stay ready for ever.
      device_events_->stop();
      completion_events_->stop();
      if (queues_) queues_->fail_for_good();
      return;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
      if (queues_ && (event.queue == queues_->completions() || event.queue == queues_->receives()))
        queues_->fail_for_good();
      return;
    case IBV_EVENT_PORT_ERR:
      // It may be up again by now, but packets have been lost.
      if (queues_ && event.number == port_) queues_->fail_all();
      [[fallthrough]];
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
      if (event.number == port_) on_port_change();
      return;
    default:
      if (queues_ && event.queue == queues_->completions()) queues_->fail(event.number, Status(FI_EREMOTEIO));
  }
}

// A link whose address has gone would only time out.
void Nic::on_port_change() {
  table_.reset();
  if (!queues_) return;
  auto table = PortTable::read(*device_, port_);
  if (table.ok())
    queues_->fail_all([&](const QueueMember& member) { return !table->still_has(member.port()); });
}

}  // namespace tether
