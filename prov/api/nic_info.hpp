// The NIC in an fi_info.
#pragma once

#include <sstream>

#include "api/error_text.hpp"
#include "api/object.hpp"
#include "link/verbs/verbs.hpp"

namespace tether {

inline std::string in_hex(uint32_t number) {
  std::ostringstream text;
  text << std::showbase << std::hex << number;
  return text.str();
}

// libfabric copies it with FI_DUP, and closes it with its fi_info.
class NicInfo final : public Object<NicInfo, fid_nic> {
 public:
  explicit NicInfo(RdmaPort port)
      : Object(FI_CLASS_NIC, nullptr),
        port_(std::move(port)),
        vendor_(in_hex(port_.vendor_id)),
        part_(in_hex(port_.part_id)),
        network_(port_.is_ethernet ? "Ethernet" : "InfiniBand") {
    device_.name = port_.device.data();
    device_.device_id = part_.data();
    device_.vendor_id = vendor_.data();
    device_.firmware = port_.firmware.data();
    link_ = {port_.address.data(), port_.mtu, port_.bits_per_second,
             port_.is_active ? FI_LINK_UP : FI_LINK_DOWN, network_.data()};
    device_attr = &device_;
    bus_attr = &bus_;
    link_attr = &link_;
  }

  int control(int command, void* argument) const {
    if (command != FI_DUP) return -FI_ENOSYS;
    *static_cast<fid_nic**>(argument) = std::make_unique<NicInfo>(port_).release();
    return 0;
  }

  // It follows the rest of the fi_info in `buffer`, in the shape that libfabric gives the NICs of its own
  // providers.
  int to_text(char* buffer, size_t length) const {
    std::ostringstream text;
    text << "    nic:\n        fi_device_attr:\n            name: " << port_.device
         << "\n            port: " << int{port_.number} << "\n            device_id: " << part_
         << "\n            vendor_id: " << vendor_ << "\n            firmware: " << port_.firmware
         << "\n        fi_link_attr:\n            address: " << port_.address
         << "\n            mtu: " << port_.mtu << "\n            speed: " << port_.bits_per_second
         << "\n            state: " << (port_.is_active ? "FI_LINK_UP" : "FI_LINK_DOWN")
         << "\n            network_type: " << network_ << "\n";
    const size_t used = strnlen(buffer, length);
    give_text(text.str().c_str(), buffer + used, length - used);
    return 0;
  }

 private:
  RdmaPort port_;
  std::string vendor_;
  std::string part_;
  std::string network_;
  fi_device_attr device_{};
  fi_bus_attr bus_{};
  fi_link_attr link_{};
};

}  // namespace tether
