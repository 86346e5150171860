// Changes the guest's network and puts it back, for one test at a time.
#include "guest.hpp"

#include <criterion/options.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace tether::test {
namespace {

// A file, since the next process cleans up: deleting a device waits until its users have exited, and a test
// that has failed is still one of them.
constexpr const char* kChangeMark = "/run/tether-network-is-changed";

// The kernel keeps each of a device's counters for 10 ms.
constexpr useconds_t kCounterLifetime = 20'000;

bool is_in_guest() {
  const char* const value = std::getenv("TETHER_GUEST");
  return value != nullptr && std::strcmp(value, "1") == 0;
}

void restore_network() {
  if (unlink(kChangeMark) != 0) return;
  run_shell(
      "set -e; ip link set d0 up mtu 1500; ip address flush dev d0 to 10.79.0.0/16; "
      "ip address replace 10.77.0.1/24 dev d0; "
      "for n in 1 2; do [ ! -e /sys/class/infiniband/rxe$n ] || rdma link delete rxe$n; done; "
      "[ ! -e /sys/class/net/d1 ] || ip link delete d1; "
      "[ ! -e /sys/module/nf_tables ] || nft 'add table ip tether; delete table ip tether'");
}

// Loopback stays first, for TCP.
void allow_interface(const std::string& name) {
  check_ok(setenv("FI_TETHER_IFACE", (std::getenv("FI_TETHER_IFACE") + ("," + name)).c_str(), 1), "setenv");
}

// With `accept_local`, the two ends of a veth pair hear each other within one namespace.
void add_device(const std::string& number) {
  change_network("n=" + number +
                 "; echo 1 >/proc/sys/net/ipv6/conf/d$n/disable_ipv6; "
                 "echo 1 >/proc/sys/net/ipv4/conf/d$n/accept_local; "
                 "ip address add 10.78.0.$n/24 dev d$n; ip link set d$n up; "
                 "rdma link add rxe$n type rxe netdev d$n");
  allow_interface("d" + number);
}

}  // namespace

void change_network(const std::string& command) {
  check_ok(close(creat(kChangeMark, 0600)), "leaving a mark");
  run_shell("set -e; " + command);
}

void set_up_guest() {
  if (!is_in_guest()) cr_skip_test("it changes network interfaces, so it runs only under test/guest/run");
  set_up();
  restore_network();
  check_ok(setenv("FI_TETHER_LINKS", "verbs", 1), "setenv");
  check_ok(unsetenv("FI_TETHER_DEVICE"), "unsetenv");
  allow_interface("d0");
}

void set_interface(const char* name, const char* state) {
  change_network(std::string("ip link set ") + name + " " + state);
}

void add_second_device() {
  change_network("ip link add d1 type dummy");
  add_device("1");
}

void add_wired_devices() {
  change_network("ip link add d1 type veth peer name d2");
  add_device("1");
  add_device("2");
}

void filter_packets(const std::string& match, const char* verdict) {
  change_network(
      "nft 'add table ip tether; add chain ip tether arrivals { type filter hook input priority 0; }; "
      "add rule ip tether arrivals " +
      match + " counter " + verdict + "'");
}

bool has_filter_matched() {
  run_shell("nft list table ip tether >/run/tether-filter");
  return shell_succeeds("grep -q 'packets [1-9]' /run/tether-filter");
}

void stop_filtering() { change_network("nft delete table ip tether"); }

uint64_t counter_of(const std::string& device, const std::string& name) {
  usleep(kCounterLifetime);
  const std::string path = "/sys/class/infiniband/" + device + "/ports/1/hw_counters/" + name;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "r"), std::fclose);
  char text[32];
  if (file == nullptr || std::fgets(text, sizeof text, file.get()) == nullptr) fail("cannot read " + path);
  return std::stoull(text);
}

void limit_locked_memory(size_t bytes) {
  const rlimit limit{bytes, bytes};
  check_ok(setrlimit(RLIMIT_MEMLOCK, &limit), "setrlimit");
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3]{};
  check_ok(syscall(SYS_capget, &header, sets), "capget");
  sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
  check_ok(syscall(SYS_capset, &header, sets), "capset");
}

void report(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vdprintf(STDOUT_FILENO, (std::string(format) + "\n").c_str(), arguments);
  va_end(arguments);
}

}  // namespace tether::test

// The tests share one network, so they run in turn whatever --jobs says. Criterion looks this symbol up.
[[gnu::visibility("default")]] int main(int count, char** arguments) {
  criterion_test_set* const tests = criterion_initialize();
  const bool should_run = criterion_handle_args(count, arguments, true) != 0;
  criterion_options.jobs = 1;
  const bool has_failed = should_run && criterion_run_all_tests(tests) == 0;
  criterion_finalize(tests);
  if (tether::test::is_in_guest()) tether::test::restore_network();
  return has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
