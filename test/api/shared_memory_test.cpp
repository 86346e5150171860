// Shared memory that is scarce, or held by readers that do not read.
#include <linux/capability.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <deque>
#include <filesystem>
#include <fstream>

#include "harness/filter.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(shared_memory);

namespace {

void set_soft_limit(int resource, size_t bytes) {
  rlimit limit{};
  check_ok(getrlimit(resource, &limit), "getrlimit");
  limit.rlim_cur = std::min<rlim_t>(bytes, limit.rlim_max);
  check_ok(setrlimit(resource, &limit), "setrlimit");
}

// From here on even root is held to the limit on locked memory.
void drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  check_ok(syscall(SYS_capset, &header, none), "capset");
}

// The sum of a field of /proc/self/smaps over Tether's shared memory, in the mappings that lack `flag`.
size_t sum_over_shared_memory(const std::string& field, const char* flag = "none") {
  std::ifstream maps("/proc/self/smaps");
  size_t sum = 0;
  size_t kib = 0;
  bool is_ours = false;
  for (std::string line; std::getline(maps, line);) {
    is_ours = is_ours || line.find("memfd:tether") != std::string::npos;
    if (line.starts_with(field)) kib = std::stoul(line.substr(field.size()));
    if (!line.starts_with("VmFlags:")) continue;
    if (std::exchange(is_ours, false) && line.find(flag) == std::string::npos) sum += kib * kKiB;
  }
  return sum;
}

// Only in a mount namespace of the test's own. The kernel's real setting stays as it is.
void feign_strict_overcommit() {
  check_ok(mount("tmpfs", "/proc/sys/vm", "tmpfs", 0, nullptr), "mount");
  check(static_cast<bool>(std::ofstream("/proc/sys/vm/overcommit_memory") << "2" << std::flush),
        "cannot write the setting");
}

void (*restrict_process)();
bool restricted_one_calls = false;

void trade_once(const Channel& other, bool calls) {
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(other.exchange(endpoint));
  for (const bool sends : {calls, !calls}) {
    if (sends) {
      Send(endpoint, peer, kLarge, {.seed = 1}).finish();
    } else {
      Receive(endpoint, kLarge).expect(kLarge, {.seed = 1});
    }
  }
  check_text(endpoint.close().links, "tcp");
}

// A restricted process reaches itself, calls an ordinary one, and is called by one.
void check_fallback_to_tcp(void (*restriction)()) {
  const Variable links("FI_TETHER_LINKS", "shm,tcp");
  restrict_process = restriction;
  for (const bool calls : {true, false}) {
    const Case name(calls ? "it calls" : "it is called");
    restricted_one_calls = calls;
    Child child([](const Channel& parent) {
      restrict_process();
      trade_once(parent, restricted_one_calls);
      Endpoint alone;
      Send send(alone, alone, kLarge);
      Receive(alone, kLarge).expect(send);
    });
    trade_once(child, !calls);
    child.join();
  }
}

}  // namespace

Test(shared_memory, idle_readers_hold_up_no_send_to_a_healthy_one) {
  use_manual_progress();
  skip_unless_tested(kShm);
  limit_descriptors(4096);
  if (limit_descriptors(4096) < 4096) cr_skip_test("the hard limit on descriptors is too low");
  const Variable eager_max("FI_TETHER_EAGER_MAX", "64k");
  Child([](const Channel&) {
    deny_cross_memory_attach();
    run_in({kShm}, [] {
      Pair pair({.wait_object = FI_WAIT_FD});
      pair.flush();
      std::deque<Endpoint> idle(200);
      for (Endpoint& reader : idle) reader.pause();
      for (Endpoint& reader : idle) {
        reader.resume();
        flush(pair.sender, reader);
        reader.pause();
      }
      // The first few take all that they are given, and each of the others one message.
      std::deque<Send> held;
      for (size_t i = 0; i < idle.size(); ++i) {
        for (int count = i < 8 ? 16 : 1; count > 0; --count)
          held.emplace_back(pair.sender, idle[i], 64 * kKiB);
      }
      for (const size_t size : {kMiB, 64 * kKiB, 9 * kKiB, 2 * kKiB}) pair.transfer(size, size);

      pair.receiver.pause();
      std::deque<Send> blocked;
      for (int i = 0; i < 3; ++i) blocked.emplace_back(pair.sender, pair.receiver, 64 * kKiB);
      fid* queue = &pair.sender.cq()->fid;
      progress_until([&] { return fi_trywait(pair.sender.fabric(), &queue, 1) == 0; }, "leave to sleep");
      pair.receiver.resume();
      for (Send& send : blocked) Receive(pair.receiver, 64 * kKiB).expect(send);

      for (Endpoint& reader : idle) reader.resume();
      for (Send& send : held) send.finish();
    });
  }).join();
}

Test(shared_memory, a_limit_on_file_size_means_tcp) {
  skip_unless_tested(kShm);
  check_fallback_to_tcp([] { set_soft_limit(RLIMIT_FSIZE, 16 * kMiB); });
}

Test(shared_memory, a_host_that_forbids_memfds_or_their_mapping_means_tcp) {
  skip_unless_tested(kShm);
  check_fallback_to_tcp([] {
    Filter filter;
    filter.add(SCMP_ACT_ERRNO(EACCES), SCMP_SYS(memfd_create), {{1, SCMP_CMP_NE, 0, 0}});
    filter.load();
  });
  // As when the limit on locked memory leaves not one page.
  check_fallback_to_tcp([] {
    Filter filter;
    filter.add(SCMP_ACT_ERRNO(EAGAIN), SCMP_SYS(mmap), {{3, SCMP_CMP_EQ, MAP_SHARED, 0}});
    filter.load();
  });
}

Test(shared_memory, pages_that_strict_overcommit_refuses_mean_tcp) {
  skip_unless_tested(kShm);
  in_namespaces(CLONE_NEWNS, [](const Channel&) {
    feign_strict_overcommit();
    check_fallback_to_tcp([] { filter_call(SCMP_SYS(fallocate), SCMP_ACT_ERRNO(ENOSPC)); });
  });
}

Test(shared_memory, under_strict_overcommit_no_page_is_left_to_be_refused_later) {
  skip_unless_tested(kShm);
  in_namespaces(CLONE_NEWNS, [](const Channel&) {
    feign_strict_overcommit();
    run_in({kShm}, [] {
      Pair pair;
      pair.transfer(kSmall, kSmall);
      size_t files = 0;
      for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        if (!std::filesystem::read_symlink(entry).string().starts_with("/memfd:tether")) continue;
        struct stat facts{};
        check_ok(stat(entry.path().c_str(), &facts), "stat");
        check(facts.st_blocks * 512 >= facts.st_size, "shared memory has pages that are not allocated");
        ++files;
      }
      check(files > 0, "no shared memory was found");
    });
  });
}

Test(shared_memory, mlockall_neither_stops_a_send_nor_makes_the_pools_resident) {
  skip_unless_tested(kShm);
  if (kIsSanitized) cr_skip_test("the sanitizers turn mlockall into nothing");
  rlimit allowed{};
  getrlimit(RLIMIT_MEMLOCK, &allowed);
  if (allowed.rlim_cur < 4 * kMiB) cr_skip_test("the limit on locked memory is below 4 MiB");
  static constexpr Body kLockAndTransfer = [] {
    Pair pair;
    set_soft_limit(RLIMIT_MEMLOCK, 8 * kMiB);
    check_ok(mlockall(MCL_FUTURE), "mlockall");
    pair.transfer(kLarge, kLarge);
    check(sum_over_shared_memory("Rss:") < kMiB, "shared memory that was never used is resident");
  };
  Child([](const Channel&) {
    drop_capabilities();
    run_in({kShm}, kLockAndTransfer);
  }).join();
  Child([](const Channel&) { run_in({kShm}, kLockAndTransfer); }).join();
}

Test(shared_memory, a_core_dump_holds_none_of_it) {
  skip_unless_tested(kShm);
  run_in({kShm}, [] {
    Pair pair;
    pair.transfer(kLarge, kLarge);
    check(sum_over_shared_memory("Size:") > 0, "no shared memory was found");
    check_eq(sum_over_shared_memory("Size:", " dd"), 0, "bytes of shared memory in a core dump");
  });
}
