// The system calls of shared-memory reads: the guard, and the part that the owner copies on its own thread.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "test/link/rig.hpp"

namespace {

// The two copies of a helped read race. These hold them so that the owner is always caught in mid-write.
std::atomic<bool> reader_waits_for_owner = false;
std::atomic<bool> owner_is_writing = false;
std::atomic<bool> owner_may_finish = true;
std::atomic<bool> owner_fails = false;

size_t guarded_reads = 0;
std::function<void()> during_next_read;

void wait_for(const std::atomic<bool>& flag) {
  while (!flag) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace

// These two take the place of the C library's throughout this program.
extern "C" ssize_t process_vm_readv(pid_t pid, const iovec* local, unsigned long local_count,
                                    const iovec* remote, unsigned long remote_count,
                                    unsigned long flags) noexcept {
  if (reader_waits_for_owner) wait_for(owner_is_writing);
  guarded_reads += remote_count - 1;
  if (during_next_read) std::exchange(during_next_read, {})();
  return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

extern "C" ssize_t process_vm_writev(pid_t pid, const iovec* local, unsigned long local_count,
                                     const iovec* remote, unsigned long remote_count,
                                     unsigned long flags) noexcept {
  owner_is_writing = true;
  wait_for(owner_may_finish);
  if (!owner_fails)
    return syscall(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
  errno = EPERM;
  return -1;
}

namespace tether {
namespace {

// A read whose owner has begun its part, and stays there until `owner_may_finish`.
struct HelpedRead {
  HelpedRead() {
    rig.far_host.stalled = true;
    reader_waits_for_owner = true;
    owner_may_finish = false;
    token = rig.near.read({target, address_of(source.data()), rig.far.link->expose(source, nullptr), true});
    owner = std::jthread([this] {
      while (!owner_is_writing) rig.far_host.poll();
    });
    rig.settle();
    cr_assert(rig.near.reads.empty(), "the read ended while its owner was writing");
  }

  Rig rig{LinkKind::kShm};
  Bytes source = noise(1 << 20, 64);
  Buffer target = Buffer(source.size());
  Token token = 0;
  std::jthread owner;
};

struct PlainReads {
  RemoteKey expose() { return rig.far.link->expose(source, nullptr); }
  Status read(const RemoteKey& key) {
    const Token token = rig.near.read({target, address_of(source.data()), key, false});
    rig.poll_until([&] { return rig.near.reads.contains(token); });
    return rig.near.reads[token];
  }
  // Gives whether it read the guard.
  bool read_and_retire() {
    const size_t before = guarded_reads;
    const RemoteKey key = expose();
    must(read(key));
    rig.far.link->retire(key);
    return guarded_reads > before;
  }
  void read_until_unguarded() {
    repeat_until([] {}, [&] { return !read_and_retire(); });
  }

  Rig rig{LinkKind::kShm};
  Bytes source = noise(4096, 64);
  Buffer target = Buffer(source.size());
};

void expect_whole(HelpedRead& read) {
  owner_may_finish = true;
  read.rig.poll_until([&] { return read.rig.near.reads.contains(read.token); });
  must(read.rig.near.reads[read.token]);
  cr_expect(same_bytes(read.target, read.source));
}

}  // namespace

TIMED_TEST(guard_shm, it_is_read_once_in_each_tick_until_the_owner_revokes_something) {
  PlainReads reads;
  cr_expect(reads.read_and_retire());
  reads.read_until_unguarded();
  const int64_t tick = kernel_tick();
  repeat_until([] {}, [&] { return kernel_tick() != tick; });
  cr_expect(reads.read_and_retire());
  reads.rig.far.link->revoke(reads.expose());
  for (int i = 0; i < 100; ++i) cr_assert(reads.read_and_retire());
}

TIMED_TEST(guard_shm, memory_that_is_taken_back_during_a_read_without_it_fails_that_read) {
  for (const bool aborts : {false, true}) {
    PlainReads reads;
    reads.read_until_unguarded();
    Link& owner = *reads.rig.far.link;
    reads.rig.far_host.stalled = true;
    const RemoteKey key = reads.expose();
    during_next_read = [&] { aborts ? owner.abort() : owner.revoke(key); };
    cr_expect(reads.read(key).error() == FI_ECANCELED);
  }
}

TIMED_TEST(help_shm, a_read_ends_when_both_parts_are_in) {
  HelpedRead read;
  cr_expect(!same_bytes(read.target, read.source), "the reader left nothing to the owner");
  expect_whole(read);
}

TIMED_TEST(help_shm, the_reader_copies_what_the_owner_may_not_write) {
  HelpedRead read;
  owner_fails = true;
  expect_whole(read);
}

TIMED_TEST(help_shm, on_closed_waits_until_the_owner_has_stopped_writing) {
  HelpedRead read;
  End& reader = read.rig.near;
  reader.link->abort();
  read.rig.settle();
  cr_expect(!reader.closed && reader.reads.empty());
  owner_may_finish = true;
  read.rig.poll_until([&] { return reader.closed.has_value(); });
}

}  // namespace tether
