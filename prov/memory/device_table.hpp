// The devices that a domain has open, each with its protection domain. All of its workers share them.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/status.hpp"

namespace tether {

class DeviceTable {
 public:
  // Opens the device unless it is open and sound. It stays open for as long as anything uses it.
  template <class Device>
  Result<std::shared_ptr<Device>> get(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    std::weak_ptr<void>& entry = devices_[name];
    if (auto device = std::static_pointer_cast<Device>(entry.lock()); device && !device->has_failed())
      return device;
    auto device = Device::open(name);
    if (device.ok()) entry = *device;
    return device;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<void>> devices_;
};

}  // namespace tether
