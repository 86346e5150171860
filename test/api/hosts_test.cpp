// Hosts as they really are: restricted, without a network, and shared with the application.
#include <dirent.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mount.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(hosts);

namespace {

constexpr size_t kHuge = 64 * kMiB;

// A seccomp filter under construction, which allows whatever no rule names.
class Filter {
 public:
  Filter() : context_(seccomp_init(SCMP_ACT_ALLOW), seccomp_release) {}

  void add(uint32_t action, int call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    const auto count = static_cast<unsigned>(conditions.size());
    check_ok(seccomp_rule_add_array(context_.get(), action, call, count, conditions.begin()),
             "adding a rule");
  }

  void load() { check_ok(seccomp_load(context_.get()), "seccomp_load"); }

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
};

void deny_cross_memory_attach() {
  Filter filter;
  filter.add(SCMP_ACT_ERRNO(EPERM), SCMP_SYS(process_vm_readv));
  filter.add(SCMP_ACT_ERRNO(EPERM), SCMP_SYS(process_vm_writev));
  filter.load();
  check(process_vm_readv(getpid(), nullptr, 0, nullptr, 0, 0) < 0 && errno == EPERM,
        "the filter has no effect");
}

// From here on, to change a disposition ends the process, even if it were to be put back later.
void forbid_signal_changes() {
  std::signal(SIGSYS, [](int) {
    constexpr char kReport[] = "a signal disposition was changed\n";
    _exit(write(STDERR_FILENO, kReport, sizeof kReport - 1) > 0 ? 1 : 2);
  });
  Filter filter;
  for (int number = 1; number <= SIGRTMAX; ++number) {
    if (number > SIGSYS && number < SIGRTMIN) continue;  // The C library's own.
    filter.add(SCMP_ACT_TRAP, SCMP_SYS(rt_sigaction),
               {{0, SCMP_CMP_EQ, static_cast<scmp_datum_t>(number), 0}, {1, SCMP_CMP_NE, 0, 0}});
  }
  filter.load();
}

void check_empty(const char* path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path), closedir);
  check(directory != nullptr, "cannot list a directory");
  while (const dirent* entry = readdir(directory.get())) {
    const std::string name = entry->d_name;
    if (name != "." && name != "..") fail(name + " was left in " + path);
  }
}

void trade_and_wait_to_be_killed(const Channel& parent) {
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
  Receive(endpoint, kLarge).wait();
  Send(endpoint, peer, kLarge).finish();
  parent.sleep_until_closed();
}

void trade_and_kill() {
  Child child(trade_and_wait_to_be_killed);
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
  Send(endpoint, peer, kLarge).finish();
  Receive(endpoint, kLarge).wait();
  progress_for();
  child.kill();
  // Nothing has polled since, so this is written to a connection that is dead.
  Send(endpoint, peer, kLarge).wait(FI_ECONNRESET);
}

}  // namespace

Test(hosts, a_64_mib_message_arrives_with_cross_memory_attach_denied) {
  for (const char* bulk : {"auto", "get"}) {
    run_in({kShm, bulk}, [] {
      Child child([](const Channel& parent) {
        deny_cross_memory_attach();
        Endpoint endpoint;
        const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
        Receive(endpoint, {kHuge, 1}).expect(kHuge, {.seed = 1});
        Send(endpoint, peer, kHuge, {.seed = 2}).finish();
        const Statistics statistics = endpoint.close();
        check_eq(statistics.reads, 0, "one-sided reads");
        check(statistics.pulls > 0, "nothing was pulled");
      });
      Endpoint endpoint;
      Send(endpoint, endpoint.peer(child.exchange(endpoint)), {kHuge, 3}, {.seed = 1}).finish();
      Receive(endpoint, kHuge).expect(kHuge, {.seed = 2});
      child.join();
    });
  }
}

Test(hosts, cross_memory_attach_may_be_denied_after_it_has_worked) {
  Child([](const Channel&) {
    run_in({kShm, "get"}, [] {
      Pair pair;
      pair.transfer(kLarge, kLarge);
      deny_cross_memory_attach();
      for (const Arrival arrival : kArrivals) pair.transfer(kLarge, kLarge - 999, arrival);
      const Statistics statistics = pair.receiver.close();
      check(statistics.reads > 0 && statistics.pulls > 0, "the receiver did not go from reads to pulls");
    });
  }).join();
}

Test(hosts, a_host_with_only_loopback_needs_no_settings) {
  in_namespaces(CLONE_NEWNET, [](const Channel&) {
    const Variable interfaces("FI_TETHER_IFACE", nullptr);
    on_each_link([] { Pair().transfer(kLarge, kLarge); });
  });
}

Test(hosts, sigkill_leaves_nothing_in_dev_shm_or_tmp) {
  const Domain loads_the_plugin;  // The build may lie in the /tmp that is about to be hidden.
  const Variable default_directory("TMPDIR", nullptr);
  in_namespaces(CLONE_NEWNS, [](const Channel&) {
    const char* const directories[] = {"/dev/shm", "/tmp"};
    for (const char* path : directories) check_ok(mount("tmpfs", path, "tmpfs", 0, nullptr), "mount");
    for (const Link& link : kLinks) {
      const Variable links("FI_TETHER_LINKS", link.name);
      // Both ends die, so that neither can tidy up for the other.
      Child child([](const Channel& parent) {
        Pair pair;
        pair.transfer(kLarge, kLarge);
        parent.notify();
        parent.sleep_until_closed();
      });
      child.wait();
      child.kill();
      for (const char* path : directories) check_empty(path);
    }
  });
}

Test(hosts, no_signal_disposition_is_ever_changed) {
  Child([](const Channel&) {
    forbid_signal_changes();  // Before the plugin is loaded.
    in_each_bulk_mode([] { Pair().transfer(kLarge, kLarge); });
    on_each_link(trade_and_kill);
  }).join();
}

Test(hosts, closed_endpoints_leave_no_descriptor_open) {
  on_each_link([] {
    const auto open_descriptors = [] {
      const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir("/proc/self/fd"), closedir);
      check(directory != nullptr, "cannot list the descriptors");
      int count = 0;
      while (readdir(directory.get()) != nullptr) ++count;
      return count;
    };
    Pair().transfer(kSmall, kSmall);
    const int before = open_descriptors();
    Pair().transfer(kLarge, kLarge);
    check_eq(open_descriptors(), before, "open descriptors");
  });
}

Test(hosts, a_connection_is_made_once_a_shortage_of_descriptors_has_passed) {
  const Variable timeout("FI_TETHER_TIMEOUT", "5");
  on_each_link([] {
    for (int polls = 0; polls < 8; ++polls) {
      const Case name("the shortage begins after %d polls", polls);
      Pair pair;
      const StderrCapture hides_the_warning;
      Send send(pair.sender, pair.receiver, kSmall);
      for (int i = 0; i < polls; ++i) {
        usleep(2000);  // An endpoint looks at its sockets by the clock.
        (i % 2 == 0 ? pair.sender : pair.receiver).poll();
      }
      const size_t usual = limit_descriptors(0);
      progress_for();
      limit_descriptors(usual);
      Receive(pair.receiver, kSmall).expect(send);
    }
  });
}
