// Hosts as they really are: restricted, without a network, and shared with the application.
#include <dirent.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <deque>

#include "harness/extension.hpp"
#include "harness/filter.hpp"
#include "harness/host.hpp"
#include "harness/sanitizers.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(hosts);

namespace {

constexpr size_t kHuge = 64 * kMiB;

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

// Trades messages with a process that does the same, and calls `interrupt` when some are under way.
void trade_around(Endpoint& endpoint, fi_addr_t peer, void (*interrupt)()) {
  constexpr size_t kSizes[] = {kSmall, kMiB, 5 * kKiB, kLarge, kMiB, kSmall, kMiB, kLarge};
  std::deque<Receive> receives;
  std::deque<Send> sends;
  for (const size_t size : kSizes) {
    receives.emplace_back(endpoint, size);
    sends.emplace_back(endpoint, peer, size, Envelope{.seed = sends.size() + 1});
  }
  receives.front().wait();
  interrupt();
  for (size_t i = 0; i < sends.size(); ++i) receives[i].expect(sends[i]);
}

void leave_the_trade_alone() {}

void fork_a_child_that_exits() {
  Child([](const Channel&) {
    excuse_leaks();
    std::exit(EXIT_SUCCESS);  // This runs libfabric's destructor.
  }).join();
}

void call_system() { check_ok(std::system("true"), "system"); }

const Channel* channel_to_outlive_on;

// The forked one lasts until the test closes the channel, and the spawned one as long as the forked one.
void start_children_that_stay() {
  check(popen("cat", "w") != nullptr, "popen failed");
  if (fork() != 0) return;
  channel_to_outlive_on->sleep_until_closed();
  _exit(EXIT_SUCCESS);
}

constexpr void (*kForkings[])() = {fork_a_child_that_exits, call_system, start_children_that_stay,
                                   leave_the_trade_alone};

}  // namespace

Test(hosts, a_64_mib_message_arrives_with_cross_memory_attach_denied) {
  skip_unless_tested(kShm);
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
  skip_unless_tested(kShm);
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
    const Variable statistics("FI_TETHER_STATS", nullptr);
    const StderrCapture log;
    Pair pair;
    pair.transfer(kLarge, kLarge);
    check(live_statistics(pair.sender.ep(), FI_TETHER_LINK_SHM).frames > 0, "nothing went over shm");
    check_eq(live_statistics(pair.sender.ep(), FI_TETHER_LINK_TCP).frames, 0, "frames over TCP");
    check_text(log.so_far(), "");
  });
}

Test(hosts, sigkill_leaves_nothing_in_dev_shm_or_tmp) {
  const Domain loads_the_plugin;  // The build may lie in the /tmp that is about to be hidden.
  const Variable default_directory("TMPDIR", nullptr);
  in_namespaces(CLONE_NEWNS, [](const Channel&) {
    const char* const directories[] = {"/dev/shm", "/tmp"};
    for (const char* path : directories) check_ok(mount("tmpfs", path, "tmpfs", 0, nullptr), "mount");
    for (const Link& link : tested_links()) {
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
    Pair().transfer(kSmall, kSmall);
    const int64_t before = Footprint::now().descriptors;
    Pair().transfer(kLarge, kLarge);
    check_eq(Footprint::now().descriptors, before, "open descriptors");
  });
}

Test(hosts, a_connection_is_made_once_a_shortage_of_descriptors_has_passed) {
  const Variable timeout("FI_TETHER_TIMEOUT", "5");
  on_each_link([] {
    for (int polls = 0; polls < unless_emulated(8, 4); ++polls) {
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

Test(hosts, cross_memory_attach_may_be_denied_to_one_side_in_mid_transfer) {
  skip_unless_tested(kShm);
  for (const char* bulk : {"auto", "get"}) {
    run_in({kShm, bulk}, [] {
      Child child([](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
        for (const auto interrupt : {leave_the_trade_alone, deny_cross_memory_attach, leave_the_trade_alone})
          trade_around(endpoint, peer, interrupt);
        check(endpoint.close().pulls > 0, "nothing was pulled");
      });
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
      for (int i = 0; i < 3; ++i) trade_around(endpoint, peer, leave_the_trade_alone);
      child.join();
    });
  }
}

Test(hosts, fork_and_system_disturb_no_transfer_and_their_children_hide_no_death) {
  on_each_link([] {
    Child child([](const Channel& parent) {
      channel_to_outlive_on = &parent;
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
      for (const auto interrupt : kForkings) trade_around(endpoint, peer, interrupt);
      parent.notify();
      parent.sleep_until_closed();
    });
    Endpoint endpoint;
    const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
    for (size_t i = 0; i < std::size(kForkings); ++i) trade_around(endpoint, peer, leave_the_trade_alone);
    child.wait();
    const Receive directed(endpoint, kSmall, {.from = peer});
    const StderrCapture hides_the_warning;
    child.kill();
    directed.wait(FI_ECONNRESET);
    check_eq(endpoint.close().reconnects, 0, "reconnects");
  });
}

Test(hosts, a_buffer_may_be_unmapped_and_mapped_again_at_the_same_address) {
  in_each_bulk_mode([] {
    Pair pair;
    unsigned char* memory = nullptr;
    for (uint64_t round = 1; round <= 6; ++round) {
      // Mapping over the old pages drops them, and leaves no moment for anything else to take their place.
      const int flags =
          MAP_ANONYMOUS | (round % 3 == 0 ? MAP_SHARED : MAP_PRIVATE) | (round > 1 ? MAP_FIXED : 0);
      memory = static_cast<unsigned char*>(mmap(memory, 2 * kMiB, PROT_READ | PROT_WRITE, flags, -1, 0));
      check(memory != MAP_FAILED, "cannot map the buffers");
      const size_t size = round % 2 == 0 ? kMiB : 5 * kKiB;
      write_pattern({memory, size}, round);
      const iovec from{memory, size};
      const iovec into{memory + kMiB, size};
      Operation send;
      Operation receive;
      check_ok(try_receive(pair.receiver.ep(), {&into, 1}, {}, &receive), "posting the receive");
      check_ok(try_send(pair.sender.ep(), pair.sender.peer(pair.receiver), {&from, 1}, {}, &send),
               "posting the send");
      send.wait();
      check_pattern({memory + kMiB, receive.wait().len}, round);
      check_eq(receive.entry.len, size, "len");
    }
    munmap(memory, 2 * kMiB);
  });
}

Test(hosts, descriptors_above_1024_carry_traffic_and_wake_a_sleeper) {
  constexpr int kTaken = 1100;
  limit_descriptors(4096);
  if (limit_descriptors(4096) < 4096) cr_skip_test("the hard limit on descriptors is too low");
  for (int last = 0; last < kTaken;) check((last = dup(STDERR_FILENO)) >= 0, "dup failed");
  on_each_link([] {
    Child child([](const Channel& parent) {
      Endpoint endpoint;
      const fi_addr_t peer = endpoint.peer(parent.receive_address());
      for (const size_t size : {kSmall, kLarge}) {
        usleep(10'000);
        Send(endpoint, peer, size, {.seed = 1}).finish();
      }
    });
    Endpoint endpoint({.wait_object = FI_WAIT_FD});
    int descriptor = -1;
    check_ok(fi_control(&endpoint.cq()->fid, FI_GETWAIT, &descriptor), "FI_GETWAIT");
    check(descriptor > kTaken, "a low descriptor was free");
    child.send_address(endpoint);
    for (const size_t size : {kSmall, kLarge}) {
      const Receive receive(endpoint, size);
      fi_cq_tagged_entry entry{};
      check_eq(fi_cq_sread(endpoint.cq(), &entry, 1, nullptr, 45'000), 1, "fi_cq_sread");
      receive.buffer().check_holds(1, size);
    }
    child.join();
  });
}
