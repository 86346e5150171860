// Which RDMA device an endpoint shows and uses.
#include <sched.h>
#include <seccomp.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <atomic>
#include <csignal>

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

// For a process with its own mounts: shows the device in sysfs as part of a PCI device with these local CPUs.
void place_device(const std::string& name, const char* cpus, bool is_subfunction) {
  run_shell(
      "set -e; name=" + name + "; cpus=" + cpus + "; function=" + (is_subfunction ? "sub" : ".") +
      "; cd /sys/class/infiniband; mkdir -p $name .pci-$name/sub; echo $cpus >.pci-$name/local_cpulist; "
      "ln -s /sys/devices/virtual/infiniband/$name/* $name; ln -s ../.pci-$name/$function $name/device");
}

struct Topology {
  const char* name;
  const char* local_cpus[2];  // of each device
  size_t nearest[2];          // the device for each CPU
  bool has_subfunctions = false;
};

constexpr Topology kTopologies[] = {
    {"a device beside each CPU", {"0", "1"}, {0, 1}},
    {"crossed, with ranges", {"1-3,8-11", "0,4-7"}, {1, 0}},
    {"the smaller part of the machine wins", {"0-1", "1"}, {0, 1}},
    {"subfunctions", {"1", "0"}, {1, 0}, true},
};

volatile sig_atomic_t trapped_call = 0;
std::atomic<int> streams_dialled = 0;

// From here on these calls are not made, and the number of the last one is kept.
void trap_calls(std::initializer_list<int> calls) {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t* info, void*) { trapped_call = info->si_syscall; };
  check_ok(sigaction(SIGSYS, &action, nullptr), "sigaction");
  const std::unique_ptr<void, void (*)(void*)> filter(seccomp_init(SCMP_ACT_ALLOW), seccomp_release);
  for (const int call : calls)
    check_ok(seccomp_rule_add(filter.get(), SCMP_ACT_TRAP, call, 0), "adding a rule");
  check_ok(seccomp_load(filter.get()), "seccomp_load");
}

void run_on_cpu(size_t cpu) {
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  check_ok(sched_setaffinity(0, sizeof only, &only), "sched_setaffinity");
}

}  // namespace

// The plugin finds this one. Connecting a datagram socket only asks the kernel for a route.
extern "C" [[gnu::visibility("default")]] int connect(int fd, const sockaddr* addr, socklen_t len) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type != SOCK_DGRAM) ++streams_dialled;
  return static_cast<int>(syscall(SYS_connect, fd, addr, len));
}

Test(device, the_topology_chooses_the_nearest) {
  static const Topology* topology;
  add_second_device();
  const Domain loads_the_plugin;
  for (const Topology& each : kTopologies) {
    topology = &each;
    in_namespaces(CLONE_NEWNS, [](const Channel&) {
      run_shell("mount -t tmpfs tmpfs /sys/class/infiniband");
      for (size_t i = 0; i < std::size(kDevices); ++i)
        place_device(kDevices[i], topology->local_cpus[i], topology->has_subfunctions);
      for (size_t cpu = 0; cpu < std::size(topology->nearest); ++cpu) {
        const Case name("%s, on CPU %zu", topology->name, cpu);
        run_on_cpu(cpu);
        check_chosen(kDevices[topology->nearest[cpu]]);
      }
    });
  }
}

Test(device, a_faster_class_of_port_beats_a_nearer_one) {
  static constexpr struct {
    const char* near;
    const char* far;
    const char* chosen;
  } kCases[] = {{"25 Gb/sec (1X EDR)", "100 Gb/sec (4X EDR)", "rxe1"},
                {"400 Gb/sec (4X NDR)", "800 Gb/sec (4X XDR)", "rxe1"},
                {"50 Gb/sec (2X EDR)", "56 Gb/sec (4X FDR)", "rxe0"}};
  static const auto* rates = kCases;
  add_second_device();
  const Domain loads_the_plugin;
  for (rates = kCases; rates != std::end(kCases); ++rates) {
    in_namespaces(CLONE_NEWNS, [](const Channel&) {
      const Case name("%s beside %s", rates->near, rates->far);
      run_shell("mount -t tmpfs tmpfs /sys/class/infiniband");
      place_device("rxe0", "0", false);
      place_device("rxe1", "1", false);
      run_shell(std::string("set -e; cd /sys/class/infiniband; echo '") + rates->near + "' >.0; echo '" +
                rates->far + "' >.1; for n in 0 1; do mount --bind .$n rxe$n/ports/1/rate; done");
      run_on_cpu(0);
      check_chosen(rates->chosen);
    });
  }
}

Test(device, the_interfaces_that_are_named_choose_among_roce_ports) {
  add_second_device();
  for (const char* number : {"0", "1"}) {
    const Variable variable("FI_TETHER_IFACE", (std::string("lo, D") + number).c_str());
    check_chosen(std::string("rxe") + number);
  }
  const Variable variable("FI_TETHER_IFACE", "lo");
  StderrCapture capture;
  check_eq(get_info(make_hints().get()).result, -FI_ENODATA, "fi_getinfo, with verbs alone");
  check_contains(capture.finish(), "FI_TETHER_IFACE leaves out every RDMA port");
  const Variable device("FI_TETHER_DEVICE", "rxe1");
  check_chosen("rxe1");
}

Test(device, choosing_between_two_moves_no_thread_and_dials_nothing) {
  const Domain loads_every_provider;
  add_second_device();
  Child([](const Channel&) {
    trap_calls({SCMP_SYS(sched_setaffinity)});
    streams_dialled = 0;
    const Endpoint endpoint;
    check(endpoint.info().nic != nullptr, "fi_getinfo shows no NIC");
    check_eq(streams_dialled.load(), 0, "dials");
    check(trapped_call != SCMP_SYS(sched_setaffinity), "the thread's affinity was changed");
    const cpu_set_t none{};
    sched_setaffinity(0, sizeof none, &none);
    check_eq(trapped_call, SCMP_SYS(sched_setaffinity), "the call that shows that the trap works");
  }).join();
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
