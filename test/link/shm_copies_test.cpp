// The guard of a shared-memory read, which proves whose memory was read, and that it was exposed.
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "link/shm/cma.hpp"
#include "test/link/rig.hpp"

namespace {

size_t read_calls = 0;
size_t read_ranges = 0;
std::function<void()> before_next_read;

}  // namespace

// This takes the place of the C library's throughout this program.
extern "C" ssize_t process_vm_readv(pid_t pid, const iovec* local, unsigned long local_count,
                                    const iovec* remote, unsigned long remote_count,
                                    unsigned long flags) noexcept {
  ++read_calls;
  read_ranges += remote_count;
  if (before_next_read) std::exchange(before_next_read, {})();
  return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

namespace tether {
namespace {

struct GuardedReads {
  RemoteKey expose() { return rig.far.lane().expose(source, nullptr); }
  Status read(const RemoteKey& key) {
    const Token token = rig.near.read(read_of(source, key, target));
    rig.poll_until([&] { return rig.near.reads.contains(token); });
    return rig.near.reads[token];
  }

  Rig rig{LinkKind::kShm};
  Bytes source = noise(4096, 64);
  Buffer target = Buffer(source.size());
};

}  // namespace

TIMED_TEST(guard_shm, every_read_takes_its_guard_in_the_same_system_call) {
  constexpr size_t kReads = 1100;  // their guards fill several pages
  GuardedReads reads;
  for (size_t i = 0; i < kReads; ++i) must(reads.read(reads.expose()));
  cr_expect(read_calls == kReads && read_ranges == 2 * kReads);
}

TIMED_TEST(guard_shm, memory_that_is_taken_back_as_a_read_begins_cannot_be_read) {
  for (const bool aborts : {false, true}) {
    GuardedReads reads;
    Stream& owner = *reads.rig.far.link;
    reads.rig.far_host.stalled = true;
    const RemoteKey key = reads.expose();
    must(reads.read(key));
    before_next_read = [&] { aborts ? owner.close(Arrivals::kDrop) : owner.lane()->revoke(key); };
    cr_expect(reads.read(key).error() == FI_EOPNOTSUPP);
  }
}

// A descendant may get the process id of an owner that has died.
TIMED_TEST(guard_shm, a_forked_child_does_not_pass_for_the_owner) {
  GuardedReads reads;
  const RemoteRead read = read_of(reads.source, reads.expose(), reads.target);
  const pid_t child = fork();
  cr_assert(child >= 0);
  if (child == 0) _exit(pause());
  const Status status = read_guarded(child, read);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  cr_expect(status.error() == FI_EOPNOTSUPP);
  must(read_guarded(getpid(), read));
}

}  // namespace tether
