// The PCI address of a NIC, from the kernel's words to an fi_info.
#include <filesystem>

#include "api/nic_info.hpp"
#include "test/unit/support.hpp"

namespace tether {

TIMED_TEST(pci, an_address_reaches_the_bus_attributes_and_their_text) {
  NicInfo nic({.name = "eth0", .pci = parse_pci_address("a01f:3B:1f.7")});
  const fi_pci_attr& pci = nic.bus_attr->attr.pci;
  cr_expect(nic.bus_attr->bus_type == FI_BUS_PCI);
  cr_expect(pci.domain_id == 0xa01f && pci.bus_id == 0x3b && pci.device_id == 0x1f && pci.function_id == 7);
  std::array<char, 1024> text{};
  nic.to_text(text.data(), text.size());
  cr_expect(std::strstr(text.data(),
                        "        fi_bus_attr:\n"
                        "            bus_type: FI_BUS_PCI\n"
                        "            fi_pci_attr:\n"
                        "                domain_id: 40991\n"
                        "                bus_id: 59\n"
                        "                device_id: 31\n"
                        "                function_id: 7\n") != nullptr,
            "%s", text.data());
}

TIMED_TEST(pci, what_other_drivers_say_is_no_address) {
  for (const char* text : {"", "N/A", "tap", "virtio2", "usb-0000:00:14.0-1", "0000:00:14.0-1",
                           "10000:01:00.0", "0000:00:20.0", "0000:00:00.8", "0000:0g:00.0", "0000.00.00:0"})
    cr_expect(!parse_pci_address(text), "\"%s\" is not refused", text);
}

TIMED_TEST(pci, a_device_that_sysfs_does_not_list_is_not_given) {
  cr_expect(!listed_pci_device("fffe:fe:1e.6"));
}

TIMED_TEST(pci, a_link_in_sysfs_gives_the_device_and_never_its_bridge) {
  constexpr std::pair<const char*, const char*> kLinks[] = {
      {"../../devices/pci0000:3a/0000:3a:00.0/0000:3b:00.1/infiniband/mlx5_1", "0000:3b:00.1"},
      {"../../devices/pci0000:00/0000:00:03.0/mlx5_core.sf.2/infiniband/mlx5_2", "0000:00:03.0"},
      {"../../devices/pci0000:00/0000:00:0e.0/pci10000:00/10000:01:00.0/infiniband/mlx5_0", "10000:01:00.0"},
      {"../../devices/virtual/infiniband/rxe0", ""}};
  const auto link = std::filesystem::temp_directory_path() / ("tether-pci-" + std::to_string(getpid()));
  for (const auto& [target, address] : kLinks) {
    std::filesystem::create_symlink(target, link);
    cr_expect(pci_address_behind(link) == address, "%s", target);
    std::filesystem::remove(link);
  }
  cr_expect(pci_address_behind(link).empty());
}

}  // namespace tether
