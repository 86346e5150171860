// Addresses on the PCI bus, as drivers and sysfs spell them.
#pragma once

#include <rdma/fabric.h>

#include <optional>
#include <string>

namespace tether {

// "0000:3b:00.1". Nothing for any other text, nor for a domain of more than the 16 bits that libfabric has.
std::optional<fi_pci_attr> parse_pci_address(std::string_view text);

// The same, but only if sysfs lists that device: oneCCL, and some versions of MPICH, abort on an address that
// hwloc does not find there.
std::optional<fi_pci_attr> listed_pci_device(const std::string& address);

// The last address in the target of a link in /sys/class; the earlier ones are bridges. Empty if it has none.
std::string pci_address_behind(const std::string& class_link);

}  // namespace tether
