// Which RDMA device an endpoint shows and uses.
#include <sched.h>

#include <cstdio>

#include "guest.hpp"

using namespace tether::test;

GUEST_SUITE(device);

namespace {

constexpr const char* kDevices[] = {"rxe0", "rxe1"};

void check_chosen(const std::string& wanted, Where where = Where::current()) {
  const uint64_t before[] = {packets_sent_by(kDevices[0]), packets_sent_by(kDevices[1])};
  Pair pair;
  const fid_nic* const nic = pair.sender.info().nic;
  if (nic == nullptr) fail("fi_getinfo shows no NIC", where);
  check_text(nic->device_attr->name, wanted.c_str(), where);
  check_contains(fi_tostr(&pair.sender.info(), FI_TYPE_INFO), ("name: " + wanted).c_str());
  pair.transfer(kSmall, kSmall);
  for (size_t i = 0; i < std::size(kDevices); ++i) {
    const Case name("packets of %s", kDevices[i]);
    check_eq(packets_sent_by(kDevices[i]) > before[i], kDevices[i] == wanted, "whether there are any", where);
  }
}

// A package with one CPU and one device.
std::string package_xml(int cpu, const char* device) {
  const std::string mask = "'0x" + std::to_string(1 << cpu) + "'";
  const std::string place = " os_index='" + std::to_string(cpu) + "' cpuset=" + mask +
                            " complete_cpuset=" + mask + " nodeset=" + mask + " complete_nodeset=" + mask;
  return "<object type='Package'" + place + ">\n<object type='NUMANode'" + place + "/>\n<object type='PU'" +
         place + "/>\n<object type='OSDev' name='" + device + "' osdev_type='3'/>\n</object>\n";
}

void write_topology(const char* path, const char* device_of_cpu_0, const char* device_of_cpu_1) {
  std::string xml =
      "<?xml version='1.0' encoding='UTF-8'?>\n<!DOCTYPE topology SYSTEM 'hwloc2.dtd'>\n"
      "<topology version='2.0'>\n<object type='Machine' os_index='0' cpuset='0x3' complete_cpuset='0x3' "
      "allowed_cpuset='0x3' nodeset='0x3' complete_nodeset='0x3' allowed_nodeset='0x3'>\n" +
      package_xml(0, device_of_cpu_0) + package_xml(1, device_of_cpu_1) + "</object>\n</topology>\n";
  // hwloc's own parser knows only double quotes.
  for (char& letter : xml) letter = letter == '\'' ? '"' : letter;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "w"), std::fclose);
  check(file != nullptr && std::fputs(xml.c_str(), file.get()) >= 0, "cannot write the topology");
}

void run_on_cpu(size_t cpu) {
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  check_ok(sched_setaffinity(0, sizeof only, &only), "sched_setaffinity");
}

}  // namespace

// A process loads the topology once.
Test(device, the_topology_chooses_the_nearest) {
  constexpr const char* kPath = "/run/tether-topology.xml";
  static const char* nearest[2];
  add_second_device();
  const Variable topology("HWLOC_XMLFILE", kPath);
  for (const size_t first : {size_t{0}, size_t{1}}) {
    nearest[0] = kDevices[first];
    nearest[1] = kDevices[1 - first];
    write_topology(kPath, nearest[0], nearest[1]);
    Child([](const Channel&) {
      for (size_t cpu = 0; cpu < std::size(nearest); ++cpu) {
        const Case name("on CPU %zu, beside %s", cpu, nearest[cpu]);
        run_on_cpu(cpu);
        check_chosen(nearest[cpu]);
      }
    }).join();
  }
}

Test(device, the_variable_overrides_the_choice) {
  constexpr struct {
    const char* value;
    const char* chosen;
  } kCases[] = {{"rxe0", "rxe0"}, {"rxe1", "rxe1"}, {"rxe1:1,rxe0", "rxe1"}};
  add_second_device();
  for (const auto& [value, chosen] : kCases) {
    const Case name("FI_TETHER_DEVICE=%s", value);
    const Variable variable("FI_TETHER_DEVICE", value);
    check_chosen(chosen);
  }
}

Test(device, a_misspelt_name_is_reported_with_the_names_there_are) {
  const Variable variable("FI_TETHER_DEVICE", "rex0");
  StderrCapture capture;
  const int result = get_info(make_hints().get()).result;
  const std::string warnings = capture.finish();
  check_eq(result, -FI_ENODATA, "fi_getinfo, with verbs alone");
  check_contains(warnings, "FI_TETHER_DEVICE names \"rex0\"");
  check_contains(warnings, "allowed: rxe0:1");

  const Variable links("FI_TETHER_LINKS", "verbs,tcp");
  Pair pair;
  pair.transfer(kSmall, kSmall);
  check_eq(peer_status(pair.sender.ep(), pair.sender.peer(pair.receiver)).link, FI_TETHER_LINK_TCP,
           "the link");
}
