// The RDMA port that an interface's name chooses, and its place on the PCI bus.
#include <sched.h>

#include <cstring>

#include "guest.hpp"

using namespace tether::test;

GUEST_SUITE(nic);

Test(nic, a_domain_that_is_named_after_an_interface_has_its_roce_port) {
  add_second_device();
  for (const auto& [interface, device] : {std::pair("d0", "rxe0"), std::pair("d1", "rxe1")}) {
    const Owned<fi_info> hints = make_hints();
    hints->domain_attr->name = strdup(interface);
    const Answer answer = get_info(hints.get());
    check_ok(answer.result, "fi_getinfo");
    check_text(answer.info->nic->device_attr->name, device);
  }
}

// Soft-RoCE is on no bus, so its link is led through a folder with the name of one of the emulator's devices.
Test(nic, the_pci_address_is_where_sysfs_has_the_device) {
  check_eq(Domain().info->nic->bus_attr->bus_type, FI_BUS_UNKNOWN, "the bus of a software device");
  in_namespaces(CLONE_NEWNS, [](const Channel&) {
    run_shell(
        "set -e; mount --make-rprivate /; mount -t tmpfs tmpfs /sys/class/infiniband; "
        "cd /sys/class/infiniband; "
        "mkdir -p .bus/0000:00:01.3; ln -s /sys/devices/virtual/infiniband .bus/0000:00:01.3; "
        "ln -s .bus/0000:00:01.3/infiniband/rxe0");
    const Domain domain;
    const fi_bus_attr& bus = *domain.info->nic->bus_attr;
    check_eq(bus.bus_type, FI_BUS_PCI, "the bus");
    check(bus.attr.pci.device_id == 1 && bus.attr.pci.function_id == 3, "the address is wrong");
  });
}
