// One-sided reads between processes, by cross-memory attach.
//
// A copy in progress cannot be stopped, so each exposure has a guard word in its owner's memory. A read
// ends with that word, and counts only if it still holds its secret value. That proves both that the
// memory was exposed throughout, and that the process id still names the peer.
//
// The guard costs as much as 6 KiB of data. So it is read only once in each tick of the kernel's clock, for
// as long as the owner says in shared memory that it has revoked nothing.
#pragma once

#include <sys/types.h>

#include "base/pool.hpp"
#include "link/shm/ring.hpp"

namespace tether {

// The owner's side.
class Exposures {
 public:
  // `ring` comes from the reader.
  Exposures(uint64_t salt, Ring& ring);
  Exposures(const Exposures&) = delete;
  Exposures& operator=(const Exposures&) = delete;
  ~Exposures() { revoke_all(); }

  RemoteKey expose(Bytes memory);
  void revoke(const RemoteKey& key);
  void retire(const RemoteKey& key);
  void revoke_all();
  // Writes what `request` asks for, unless the reader has taken the work back.
  void help(const HelpRequest& request, pid_t reader);

 private:
  struct Exposure {
    explicit Exposure(Bytes exposed) : memory(exposed) {}
    ~Exposure() { guard.store(0, std::memory_order_relaxed); }

    Bytes memory;
    std::atomic<uint64_t> guard = 0;
  };

  void announce_revocation();

  Pool<Exposure> pool_;
  uint64_t salt_;
  Ring& ring_;
  bool may_write_ = true;
};

// The reader's side: one read at a time, of which the owner may copy half.
class CmaReader {
 public:
  // `requests` writes `ring`, which leads to the owner.
  CmaReader(pid_t owner, RingWriter& requests, Ring& ring)
      : owner_(owner), requests_(requests), ring_(ring) {}

  // Nothing, while the owner is still writing its half: then ask finish() until it says.
  std::optional<Status> start(const RemoteRead& read);
  std::optional<Status> finish();
  bool in_progress() const { return helped_part_.has_value(); }

  // The kernel's answer when it forbids CMA or has none, or when the process is gone: then the
  // hang-up tells the real cause.
  static bool is_denial(Status status);

 private:
  Status copy(const RemoteRead& read);
  Status copy_with_guard(const RemoteRead& read);
  bool needs_no_guard() const;

  pid_t owner_;
  RingWriter& requests_;
  Ring& ring_;
  std::optional<int64_t> guarded_at_;  // the tick in which a guard last held
  uint64_t ticket_ = 0;
  uint32_t reads_alone_ = 0;
  std::optional<RemoteRead> helped_part_;
  Status own_part_;
};

}  // namespace tether
