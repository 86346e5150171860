// An open RDMA device, of which a forked child keeps nothing.
#include "link/verbs/device.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <fstream>
#include <mutex>
#include <span>
#include <sstream>
#include <tuple>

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

class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_)) {}
  std::span<ibv_device*> devices() const { return {list_.get(), list_ ? static_cast<size_t>(count_) : 0}; }

 private:
  int count_ = 0;
  Ibv<ibv_device*> list_;
};

}  // namespace

// iWARP connects only through rdma_cm, and has no immediate data.
std::vector<std::string> Device::names() {
  std::vector<std::string> names;
  const StandardStreamsHold hold;
  const DeviceList list;
  for (ibv_device* device : list.devices()) {
    if (device->transport_type == IBV_TRANSPORT_IB) names.emplace_back(ibv_get_device_name(device));
  }
  return names;
}

Result<std::unique_ptr<Device>> Device::open(const std::string& name) {
  static std::once_flag once;
  const StandardStreamsHold hold;
  std::call_once(once, prepare_for_forks);
  const DeviceList list;
  for (ibv_device* device : list.devices()) {
    if (name != ibv_get_device_name(device)) continue;
    Ibv<ibv_context> context;
    ibv_device_attr facts{};
    Status status = own(context, ibv_open_device(device));
    if (status.ok()) status = verbs_status(ibv_query_device(context.get(), &facts));
    if (!status.ok()) return status;
    return std::make_unique<Device>(std::move(context), facts);
  }
  return Status(FI_ENODEV);
}

Device::Device(Ibv<ibv_context> context, const ibv_device_attr& facts)
    : context_(std::move(context)), facts_(facts), commands_(context_->cmd_fd) {}

}  // namespace tether
