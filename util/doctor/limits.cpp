// What the kernel allows this process: reading its neighbours' memory, locking its own, and descriptors.
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <fstream>

#include "base/text.hpp"
#include "util/common/system.hpp"
#include "util/doctor/checks.hpp"
#include "util/doctor/environment.hpp"
#include "util/doctor/station.hpp"

namespace tether::doctor {
namespace {

// An endpoint's own RDMA buffers take 3 to 10 MiB, and long transfers lock their buffers.
constexpr rlim_t kAmpleLockedBytes = 64 << 20;
constexpr rlim_t kAmpleDescriptors = 1024;

// The child reads the parent: Yama allows the reverse even where it parts the ranks of a job.
bool can_read_a_neighbour() {
  int word = 0;
  const pid_t parent = getpid();
  const pid_t child = check_system(fork(), "fork");
  if (child == 0) {
    const iovec place{&word, sizeof word};
    _exit(process_vm_readv(parent, &place, 1, &place, 1, 0) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  int status = 0;
  check_system(waitpid(child, &status, 0), "waitpid");
  return status == 0;
}

rlim_t limit_on(int resource) {
  rlimit limit{};
  check_system(getrlimit(resource, &limit), "getrlimit");
  return limit.rlim_cur;
}

struct Denial {
  std::string cause;
  std::string remedy;
};

Denial explain_denial() {
  int scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
  const bool has_ptracer = parse_switch(variable("FI_TETHER_PTRACER").value_or("")).value_or(false);
  if (scope == 0 || (scope == 1 && has_ptracer))
    return {"seccomp or a security module", "allow process_vm_readv; in a container, add CAP_SYS_PTRACE"};
  const std::string cause = "Yama's ptrace_scope=" + std::to_string(scope);
  if (scope == 1) {
    return {cause,
            "export FI_TETHER_PTRACER=1, which lets any process of the same user attach to the job's "
            "processes, and read and write their memory"};
  }
  if (scope == 2) return {cause, "as root, run `sysctl kernel.yama.ptrace_scope=0`"};
  return {cause,
          "as root, set kernel.yama.ptrace_scope=0 in /etc/sysctl.d and reboot, since 3 cannot be lowered"};
}

}  // namespace

// The endpoints of earlier checks have applied FI_TETHER_PTRACER to this process.
void check_cross_memory_attach(Findings& findings) {
  if (can_read_a_neighbour())
    return findings.add({Verdict::kOk, "cma", "processes may read each other's memory"});
  if (!is_allowed("shm"))
    return findings.add(
        {Verdict::kOk, "cma", "cross-memory attach is denied, but FI_TETHER_LINKS leaves out shm"});
  const Denial denial = explain_denial();
  findings.add({Verdict::kWarning, "cma",
                "cross-memory attach is denied by " + denial.cause +
                    ", so a long message on this host takes CPU time from a sender that computes",
                denial.remedy});
}

void check_registration_cache(Findings& findings) {
  const std::string state = Station().explain_cache();
  if (state.starts_with("on"))
    return findings.add({Verdict::kOk, "mr-cache", "the registration cache is " + state});
  findings.add({Verdict::kNote, "mr-cache", "the registration cache is " + state,
                "without it RDMA copies messages of up to 1 MiB, and registers longer ones each time; see "
                "tether-verbs(7)"});
}

void check_limits(Findings& findings, bool has_rdma) {
  const rlim_t locked = limit_on(RLIMIT_MEMLOCK);
  const std::string locking =
      "`ulimit -l` is " + (locked == RLIM_INFINITY ? "unlimited" : std::to_string(locked >> 10) + " KiB");
  if (locked >= kAmpleLockedBytes) {
    findings.add({Verdict::kOk, "memlock", locking});
  } else {
    findings.add(
        {has_rdma ? Verdict::kWarning : Verdict::kNote, "memlock",
         locking + (has_rdma ? ", so RDMA may have to copy, or give way to TCP"
                             : ", which would be too little for RDMA"),
         "for RDMA, run `ulimit -l unlimited`, or set memlock in limits.conf or in the job scheduler"});
  }
  const rlim_t descriptors = limit_on(RLIMIT_NOFILE);
  const bool is_ample = descriptors >= kAmpleDescriptors;
  findings.add(
      {is_ample ? Verdict::kOk : Verdict::kWarning, "descriptors",
       "`ulimit -n` is " + std::to_string(descriptors) + ", and each peer that is not on RDMA takes one",
       is_ample ? "" : "raise it well above the number of ranks, with `ulimit -n` or nofile in limits.conf"});
}

}  // namespace tether::doctor
