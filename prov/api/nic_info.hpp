// The NIC in an fi_info: an RDMA port, or the interface that TCP uses.
#pragma once

#include <sstream>

#include "api/error_text.hpp"
#include "api/object.hpp"
#include "base/interfaces.hpp"
#include "base/pci.hpp"
#include "link/verbs/verbs.hpp"

namespace tether {

inline std::string in_hex(uint32_t number) {
  std::ostringstream text;
  text << std::showbase << std::hex << number;
  return text.str();
}

// What is unknown is empty or 0.
struct NicFacts {
  static NicFacts of(const RdmaPort& port) {
    return {.name = port.device,
            .port = std::to_string(port.number),
            .device_id = in_hex(port.part_id),
            .vendor_id = in_hex(port.vendor_id),
            .firmware = port.firmware,
            .pci = listed_pci_device(pci_address_behind("/sys/class/infiniband/" + port.device)),
            .address = port.address,
            .mtu = port.mtu,
            .bits_per_second = port.bits_per_second,
            .is_up = port.is_active,
            .network = port.is_ethernet ? "Ethernet" : "InfiniBand"};
  }

  static NicFacts of(const DeviceDetails& details) {
    return {.name = details.name,
            .driver = details.driver,
            .firmware = details.firmware,
            .pci = listed_pci_device(details.bus),
            .address = details.mac,
            .mtu = details.mtu,
            .bits_per_second = size_t{details.megabits} * 1'000'000,
            .is_up = details.has_carrier,
            .network = details.network};
  }

  std::string name;
  std::string port = {};
  std::string device_id = {};
  std::string vendor_id = {};  // only an RDMA port has one, by which tether-doctor tells the two apart
  std::string driver = {};
  std::string firmware = {};
  std::optional<fi_pci_attr> pci = {};
  std::string address = {};
  size_t mtu = 0;
  size_t bits_per_second = 0;
  bool is_up = false;
  std::string network = {};
};

// libfabric copies it with FI_DUP, and closes it with its fi_info. No pointer in it is null, since programs
// follow them without looking. It is never FI_LINK_DOWN: MPICH and oneCCL would drop the whole offer, whose
// other links still work.
class NicInfo final : public Object<NicInfo, fid_nic> {
 public:
  explicit NicInfo(NicFacts facts) : Object(FI_CLASS_NIC, nullptr), facts_(std::move(facts)) {
    device_.name = facts_.name.data();
    device_.device_id = facts_.device_id.data();
    device_.device_version = device_version_.data();
    device_.vendor_id = facts_.vendor_id.data();
    device_.driver = facts_.driver.data();
    device_.firmware = facts_.firmware.data();
    if (facts_.pci) bus_ = {FI_BUS_PCI, {*facts_.pci}};
    link_ = {facts_.address.data(), facts_.mtu, facts_.bits_per_second,
             facts_.is_up ? FI_LINK_UP : FI_LINK_UNKNOWN, facts_.network.data()};
    device_attr = &device_;
    bus_attr = &bus_;
    link_attr = &link_;
  }

  int control(int command, void* argument) const {
    if (command != FI_DUP) return -FI_ENOSYS;
    *static_cast<fid_nic**>(argument) = std::make_unique<NicInfo>(facts_).release();
    return 0;
  }

  // It follows the rest of the fi_info in `buffer`, in the shape that libfabric gives the NICs of its own
  // providers.
  int to_text(char* buffer, size_t length) const {
    std::string text = "    nic:\n        fi_device_attr:\n";
    const auto add = [&](const std::string& field, const std::string& value) {
      if (!value.empty()) text += "            " + field + ": " + value + "\n";
    };
    add("name", facts_.name);
    add("port", facts_.port);
    add("device_id", facts_.device_id);
    add("vendor_id", facts_.vendor_id);
    add("driver", facts_.driver);
    add("firmware", facts_.firmware);
    text += "        fi_bus_attr:\n";
    add("bus_type", facts_.pci ? "FI_BUS_PCI" : "FI_BUS_UNKNOWN");
    if (facts_.pci) {
      text += "            fi_pci_attr:\n";
      add("    domain_id", std::to_string(facts_.pci->domain_id));
      add("    bus_id", std::to_string(facts_.pci->bus_id));
      add("    device_id", std::to_string(facts_.pci->device_id));
      add("    function_id", std::to_string(facts_.pci->function_id));
    }
    text += "        fi_link_attr:\n";
    add("address", facts_.address);
    add("mtu", std::to_string(facts_.mtu));
    add("speed", std::to_string(facts_.bits_per_second));
    add("state", facts_.is_up ? "FI_LINK_UP" : "FI_LINK_UNKNOWN");
    add("network_type", facts_.network);
    const size_t used = strnlen(buffer, length);
    give_text(text.c_str(), buffer + used, length - used);
    return 0;
  }

 private:
  NicFacts facts_;
  std::string device_version_;
  fi_device_attr device_{};
  fi_bus_attr bus_{};
  fi_link_attr link_{};
};

}  // namespace tether
