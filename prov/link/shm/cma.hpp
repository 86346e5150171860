// One-sided reads between processes, by cross-memory attach.
//
// A copy in progress cannot be stopped, and a process id may come to name another address space at any time.
// So each exposure has a guard word in its owner's memory, which a read takes last in the same system call.
// The read counts only if the guard still holds its secret value. That proves both that the memory was
// exposed throughout, and that it was the peer's. A write could have no such proof, so nobody writes.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "base/pool.hpp"
#include "link/link.hpp"
#include "link/shm/mapping.hpp"

namespace tether {

using Guard = std::atomic<uint64_t>;

// A worker's guards. They are 0 in a forked child, whose copy of the memory must not pass for ours.
class GuardPool {
 public:
  // Null if memory has run out.
  Guard* acquire();
  void release(Guard& guard);

 private:
  using Page = std::array<Guard, 512>;

  std::vector<Mapping<Page>> pages_;
  std::vector<Guard*> free_;  // it has the capacity for all of them
};

// The memory that one peer may read.
class Exposures {
 public:
  Exposures(GuardPool& guards, uint64_t salt) : guards_(guards), salt_(salt) {}
  Exposures(const Exposures&) = delete;
  Exposures& operator=(const Exposures&) = delete;
  ~Exposures() { revoke_all(); }

  // Empty if no guard can be had.
  RemoteKey expose();
  void revoke(const RemoteKey& key);
  void revoke_all();

 private:
  struct Exposure {
    Guard* guard = nullptr;
  };

  void release(Exposure& exposure);

  GuardPool& guards_;
  Pool<Exposure> exposures_;
  uint64_t salt_;
};

// FI_EPERM: nothing of `owner` can be read, since the kernel forbids it or the process is gone.
// FI_EOPNOTSUPP: this range cannot be, since the kernel will not pin it or its guard does not hold.
// Either way the bytes must be asked for, and the owner's answer or its hang-up tells the real cause.
Status read_guarded(pid_t owner, const RemoteRead& read);

}  // namespace tether
