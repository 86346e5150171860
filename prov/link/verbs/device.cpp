// An open RDMA device and its protection domain, which a domain's workers share. A forked child keeps nothing
// of it.
#include "link/verbs/device.hpp"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <fstream>
#include <span>
#include <sstream>
#include <tuple>

#include "link/verbs/rdma_core.hpp"
#include "link/verbs/verbs.hpp"

namespace tether {
namespace {

// A child that has a device's descriptor or any of its mappings keeps the parent's queue pairs alive, and
// they would go on answering after the parent's death. Blank pages take the place of the mappings.
void drop_device_mappings() {
  std::vector<std::pair<uintptr_t, uintptr_t>> ranges;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" /dev/infiniband/uverbs") == std::string::npos) continue;
    auto& [start, end] = ranges.emplace_back();
    char dash = 0;
    std::istringstream(line) >> std::hex >> start >> dash >> end;
  }
  for (const auto& [start, end] : ranges)
    std::ignore = mmap(reinterpret_cast<void*>(start), end - start, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

void prepare_for_forks() {
  // A recent kernel copies pinned pages at a fork, and needs nothing.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  pthread_atfork(nullptr, nullptr, drop_device_mappings);
}

// rdma-core then keeps books of registered memory, which go wrong once a registration outlives its pages.
const char* obstacle_to_caching() {
  return ibv_is_fork_initialized() != IBV_FORK_UNNEEDED
             ? "this kernel does not say that it copies pinned pages at a fork"
             : nullptr;
}

class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_)) {}
  std::span<ibv_device*> devices() const { return {list_.get(), list_ ? static_cast<size_t>(count_) : 0}; }

 private:
  int count_ = 0;
  Ibv<ibv_device*> list_;
};

}  // namespace

const char* why_no_verbs() { return load_ibverbs(); }

// iWARP connects only through rdma_cm, and has no immediate data.
std::vector<std::string> Device::names() {
  std::vector<std::string> names;
  const StandardStreamsHold hold;
  if (load_ibverbs() != nullptr) return names;
  const DeviceList list;
  for (ibv_device* device : list.devices()) {
    if (device->transport_type == IBV_TRANSPORT_IB) names.emplace_back(ibv_get_device_name(device));
  }
  return names;
}

Result<std::shared_ptr<Device>> Device::open(const std::string& name) {
  static std::once_flag once;
  const StandardStreamsHold hold;
  if (load_ibverbs() != nullptr) return Status(FI_ENODEV);
  std::call_once(once, prepare_for_forks);
  const DeviceList list;
  for (ibv_device* device : list.devices()) {
    if (name != ibv_get_device_name(device)) continue;
    Ibv<ibv_context> context;
    ibv_device_attr facts{};
    Status status = own(context, ibv_open_device(device));
    if (status.ok()) status = verbs_status(ibv_query_device(context.get(), &facts));
    if (!status.ok()) return status;
    return std::make_shared<Device>(std::move(context), facts);
  }
  return Status(FI_ENODEV);
}

Device::Device(Ibv<ibv_context> context, const ibv_device_attr& facts)
    : context_(std::move(context)), facts_(facts), commands_(context_->cmd_fd) {}

Result<ibv_pd*> Device::protection_domain() {
  const std::scoped_lock lock(mutex_);
  const Status status = protection_domain_ ? Status() : own(protection_domain_, ibv_alloc_pd(context_.get()));
  if (!status.ok()) return status;
  return protection_domain_.get();
}

std::shared_ptr<RegistrationCache> Device::cache(std::optional<size_t> bound) {
  const StandardStreamsHold hold;
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<RegistrationCache> cache = cache_.lock();
  if (!cache) cache_ = cache = std::make_shared<RegistrationCache>(bound, obstacle_to_caching());
  return cache;
}

std::string explain_registration_cache(const Params& params) {
  if (Device::names().empty())
    return std::string("off: ") + (why_no_verbs() != nullptr ? why_no_verbs() : "there is no RDMA device");
  const StandardStreamsHold hold;
  return RegistrationCache(params.mr_cache, obstacle_to_caching()).explain();
}

void Device::add(Mailbox& mailbox) {
  const std::scoped_lock lock(mutex_);
  mailboxes_.push_back(mailbox);
}

void Device::remove(Mailbox& mailbox) {
  const std::scoped_lock lock(mutex_);
  mailbox.hook.unlink();
}

void Device::hand_out_event() {
  ibv_async_event raw{};
  if (ibv_get_async_event(context_.get(), &raw) != 0) return;  // another worker has taken it
  Event event{raw.event_type};
  switch (raw.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      event = {raw.event_type, raw.element.qp->send_cq, raw.element.qp->qp_num};
      break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
      event.queue = raw.element.cq;
      break;
    default:
      event.number = static_cast<uint32_t>(raw.element.port_num);
  }
  ibv_ack_async_event(&raw);  // from here on its owner can destroy the object
  if (event.type == IBV_EVENT_DEVICE_FATAL) has_failed_.store(true, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  for (Mailbox& mailbox : mailboxes_) {
    mailbox.events.push_back(event);
    eventfd_write(mailbox.doorbell, 1);
  }
}

std::vector<Device::Event> Device::take_events(Mailbox& mailbox) {
  const std::scoped_lock lock(mutex_);
  eventfd_t rings = 0;
  eventfd_read(mailbox.doorbell, &rings);
  return std::exchange(mailbox.events, {});
}

}  // namespace tether
