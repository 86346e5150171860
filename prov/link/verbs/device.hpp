// An open RDMA device, of which a forked child keeps nothing.
#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "link/verbs/handles.hpp"

namespace tether {

// Soft-RoCE has no vendor, which kernels say in two ways.
inline bool is_software(const ibv_device_attr& facts) {
  return facts.vendor_id == 0 || facts.vendor_id == 0xffffff;
}

class Device {
 public:
  static std::vector<std::string> names();
  static Result<std::unique_ptr<Device>> open(const std::string& name);
  Device(Ibv<ibv_context> context, const ibv_device_attr& facts);

  ibv_context& context() const { return *context_; }
  const ibv_device_attr& facts() const { return facts_; }

 private:
  Ibv<ibv_context> context_;
  ibv_device_attr facts_;
  ForeignFd commands_;
};

}  // namespace tether
