// An open RDMA device, of which a forked child keeps nothing.
#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "link/verbs/handles.hpp"

namespace tether {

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
