// Jobs whose processes are in different namespaces, on hosts with misleading addresses, or short of cores or
// descriptors.
#include <arpa/inet.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <deque>
#include <fstream>

#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(neighbours);

namespace {

size_t ranks_in_job;

// Each rank sends to every other one at once, so that their dials cross.
void talk_all_to_all(const Channel& launcher, std::initializer_list<size_t> sizes) {
  Endpoint endpoint;
  launcher.send_address(endpoint);
  size_t rank = 0;
  for (size_t i = 0; i < ranks_in_job; ++i) {
    const Address address = launcher.receive_address();
    check_eq(endpoint.peer(address), i, "the AV entry");
    if (address == endpoint.address()) rank = i;
  }
  for (const size_t size : sizes) {
    const auto envelope = [&](size_t from, size_t to) {
      return Envelope{.from = from, .seed = size + from * ranks_in_job + to};
    };
    std::deque<Send> sends;
    std::deque<Receive> receives;
    for (size_t other = 0; other < ranks_in_job; ++other) {
      sends.emplace_back(endpoint, other, size, envelope(rank, other));
      receives.emplace_back(endpoint, size, envelope(other, rank));
    }
    for (size_t other = 0; other < ranks_in_job; ++other) {
      sends[other].finish();
      receives[other].expect(size, envelope(other, rank));
    }
  }
  const Statistics statistics = endpoint.close();
  check_text(statistics.links, configuration().link.name);
  check_eq(statistics.reconnects, 0, "reconnects");
}

void plain_rank(const Channel& launcher) { talk_all_to_all(launcher, {kSmall, kLarge, 5 * kKiB}); }

void launch_job(const std::vector<void (*)(const Channel&)>& ranks) {
  ranks_in_job = ranks.size();
  std::deque<Child> children;
  for (const auto rank : ranks) children.emplace_back(rank);
  for (const Child& child : children) {
    const Address address = child.receive_address();
    for (const Child& other : children) other.send_address(address);
  }
  for (Child& child : children) child.join();
  Pair().flush();  // run_in() looks for data on the link in this process too.
}

// The kernel lets a user have as many descriptors in flight on Unix sockets as `ulimit -n` allows one
// process, and exempts root.
void become_ordinary_user() {
  constexpr uid_t kNobody = 65534;
  rlimit limit{};
  check_ok(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  limit.rlim_cur = limit.rlim_max = std::min<rlim_t>(1024, limit.rlim_max);
  check_ok(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
  // The root of a user namespace may know no other user, and is not exempt.
  if (geteuid() == 0 && setuid(kNobody) != 0) check_eq(errno, EINVAL, "the error of setuid");
  // A change of user clears both.
  prctl(PR_SET_DUMPABLE, 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

// The rank is process 1, as is every other rank of its kind.
void rank_with_own_pids(const Channel& launcher) {
  static const Channel* inherited;
  inherited = &launcher;
  check_ok(unshare(CLONE_NEWPID), "entering a PID namespace");
  Child([](const Channel&) { plain_rank(*inherited); }).join();
}

void rank_with_own_mounts(const Channel& launcher) {
  check_ok(unshare(CLONE_NEWNS), "entering a mount namespace");
  for (const char* path : {"/dev/shm", "/tmp", "/proc"})
    check_ok(mount("tmpfs", path, "tmpfs", 0, nullptr), "mount");
  plain_rank(launcher);
}

void rank_with_own_users(const Channel& launcher) {
  const uid_t outside = geteuid();
  check_ok(unshare(CLONE_NEWUSER), "entering a user namespace");
  check((std::ofstream("/proc/self/uid_map") << "1234 " << outside << " 1" << std::flush).good(),
        "cannot map the user");
  plain_rank(launcher);
}

// Two network namespaces, joined by a veth pair called "wire". Each runs `commands` for ip(8) with $N set to
// its number, 1 or 2.
struct Wiring {
  const char* name;
  const char* commands;
  const char* first_ip = nullptr;  // Of host 1, to prove that the trap is set.
  const char* service = nullptr;
};

constexpr Wiring kWirings[] = {
    {"a first interface that drops everything",
     "address add 198.51.100.$N/24 dev first\n"
     "neighbour add 198.51.100.$((3 - N)) lladdr 02:00:00:00:00:01 dev first\n"
     "address add 192.0.2.$N/24 dev wire",
     "198.51.100.1"},
    {"a first interface without a route",
     "address add 198.51.100.$N/32 dev first\n"
     "address add 192.0.2.$N/24 dev wire",
     "198.51.100.1"},
    {"the same bridge address",
     "address add 172.17.0.1/16 dev first\n"
     "address add 192.0.2.$N/24 dev wire",
     "172.17.0.1"},
    {"the same bridge address and port",
     "address add 172.17.0.1/16 dev first\n"
     "address add 192.0.2.$N/24 dev wire",
     "172.17.0.1", "7000"},
    {"link-local IPv6 beside IPv4",
     "address add fe80::1/64 dev first nodad\n"
     "address add fe80::$N/64 dev wire nodad\n"
     "address add 192.0.2.$N/24 dev wire"},
    {"link-local IPv6 beside routable IPv6",
     "address add fe80::1/64 dev first nodad\n"
     "address add 2001:db8::$N/64 dev wire nodad\n"
     "address add fe80::$N/64 dev wire nodad"},
    {"more addresses than a name holds",
     "$(for i in $(seq 14); do echo address add 192.0.2.$((100 * N + i))/24 dev wire; done)", "192.0.2.101"},
};

constexpr Need kBridgesAndVeth{"ip, and a kernel with bridges, veth and IPv6", [] {
                                 return shell_succeeds(
                                     "ip link add first type bridge && ip link add wire type veth && ip "
                                     "address add fe80::1/64 dev wire");
                               }};

const Wiring* wiring_in_use;

void run_ip_commands(int host, const std::string& commands) {
  run_shell("N=" + std::to_string(host) + "; ip -batch - <<END\n" + commands + "\nEND");
}

void act_as_host(int host, const Channel& other) {
  const Wiring& wiring = *wiring_in_use;
  run_ip_commands(host, std::string(wiring.commands) + "\nlink set wire up");
  other.notify();
  other.wait();
  Endpoint endpoint({.service = wiring.service, .getinfo_flags = wiring.service != nullptr ? FI_SOURCE : 0});
  if (host == 1 && wiring.first_ip != nullptr) {
    char text[INET_ADDRSTRLEN];
    check_text(inet_ntop(AF_INET, endpoint.address().bytes + kAddressIpsAt, text, sizeof text),
               wiring.first_ip);
  }
  check(endpoint.address().bytes[kAddressCountsAt] % 16 <= 11, "the name has too many addresses");
  const fi_addr_t peer = endpoint.peer(other.exchange(endpoint));
  for (const uint64_t round : {1U, 2U}) {
    Send send(endpoint, peer, kLarge, {.seed = round});
    Receive(endpoint, kLarge).expect(kLarge, {.seed = round});
    send.finish();
    other.notify();
    other.wait();
    if (host == 1 && round == 1) cut_link(endpoint.ep(), peer);
  }
  const Statistics statistics = endpoint.close();
  check_text(statistics.links, "tcp");
  check(statistics.reconnects > 0, "the link was not resumed");
}

void join_two_hosts(const Channel& /*parent*/) {
  // A bridge would rank behind the wire.
  static constexpr char kFirst[] =
      "link add first type veth peer name stub\nlink set first up\nlink set stub up";
  run_ip_commands(1, kFirst);
  Child second(
      [](const Channel& first) {
        run_ip_commands(2, std::string(kFirst) + "\nlink add wire type veth peer name wire netns " +
                               std::to_string(getppid()));
        first.notify();
        act_as_host(2, first);
      },
      CLONE_NEWNET);
  second.wait();
  act_as_host(1, second);
  second.join();
}

}  // namespace

Test(neighbours, sixteen_ranks_on_two_cores_talk_all_to_all) {
  cpu_set_t cores;
  check_ok(sched_getaffinity(0, sizeof cores, &cores), "sched_getaffinity");
  for (size_t core = 0; CPU_COUNT(&cores) > 2; ++core) CPU_CLR(core, &cores);
  check_ok(sched_setaffinity(0, sizeof cores, &cores), "sched_setaffinity");
  on_each_link([] { launch_job({unless_emulated<size_t>(16, 5), plain_rank}); });
}

Test(neighbours, sixty_four_ranks_of_an_ordinary_user_all_get_shared_memory) {
  skip_unless_tested(kShm);
  const Domain loads_the_plugin;  // That user may be unable to read it.
  Child job([](const Channel&) {
    become_ordinary_user();
    run_in({kShm}, [] {
      const Variable with_a_fallback("FI_TETHER_LINKS", "shm,tcp");
      launch_job({unless_slowed<size_t>(64, 16),
                  [](const Channel& launcher) { talk_all_to_all(launcher, {kSmall}); }});
    });
  });
  job.sleep_until_closed();
  job.join();
}

Test(neighbours, ranks_in_other_pid_mount_and_user_namespaces_talk_on_every_link) {
  const Domain loads_the_plugin;  // The build may lie in the /tmp that is about to be hidden.
  in_namespaces(CLONE_NEWNS, [](const Channel&) {
    for (const Configuration& chosen : {Configuration{kShm, "auto"}, {kShm, "get"}, {kTcp}, {kVerbs}}) {
      if (!is_tested(chosen.link)) continue;
      run_in(chosen, [] {
        launch_job({plain_rank, rank_with_own_pids, rank_with_own_pids, rank_with_own_mounts,
                    rank_with_own_users, rank_with_own_users});
      });
    }
  });
}

Test(neighbours, two_hosts_find_and_resume_the_path_that_works) {
  const Variable interfaces("FI_TETHER_IFACE", nullptr);
  in_network_with(kBridgesAndVeth, [](const Channel&) {
    const Domain loads_the_plugin;
    for (const Wiring& wiring : kWirings) {
      const Case name("%s", wiring.name);
      wiring_in_use = &wiring;
      Child(join_two_hosts, CLONE_NEWNET).join();
    }
  });
}

Test(neighbours, a_host_with_only_link_local_addresses_talks_to_itself) {
  const Variable interfaces("FI_TETHER_IFACE", nullptr);
  in_network_with(kBridgesAndVeth, [](const Channel&) {
    run_ip_commands(1,
                    "link add first type bridge\nlink set first up\naddress add fe80::1/64 dev first nodad");
    on_each_link([] { Pair().transfer(kLarge, kLarge); });
  });
}
