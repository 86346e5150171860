// One-sided reads between processes, by cross-memory attach.
//
// A copy in progress cannot be stopped, so each exposure has a guard word in its owner's memory. A read
// ends with that word, and counts only if it still holds its secret value. That proves both that the
// memory was exposed throughout, and that the process id still names the peer.
#pragma once

#include <sys/types.h>

#include "base/pool.hpp"
#include "link/shm/ring.hpp"

namespace tether {

// The owner's side.
class Exposures {
 public:
  explicit Exposures(uint64_t salt) : salt_(salt) {}

  RemoteKey expose(Bytes memory);
  void revoke(const RemoteKey& key);
  void revoke_all();
  // Writes what `request` asks for, unless the reader has taken the work back. `state` is the reader's.
  void help(const HelpRequest& request, std::atomic<uint64_t>& state, pid_t reader);

 private:
  struct Exposure {
    explicit Exposure(Bytes exposed) : memory(exposed) {}
    ~Exposure() { guard.store(0); }  // sequentially consistent: it is seen before the memory is reused

    Bytes memory;
    std::atomic<uint64_t> guard = 0;
  };

  Pool<Exposure> pool_;
  uint64_t salt_;
  bool may_write_ = true;
};

// The reader's side: one read at a time, of which the owner may copy half.
class CmaReader {
 public:
  // `requests` leads to the owner, and `help_state` belongs to that ring.
  CmaReader(pid_t owner, RingWriter& requests, std::atomic<uint64_t>& help_state)
      : owner_(owner), requests_(requests), help_state_(help_state) {}

  // Nothing, while the owner is still writing its half: then ask finish() until it says.
  std::optional<Status> start(const RemoteRead& read);
  std::optional<Status> finish();
  bool in_progress() const { return helped_part_.has_value(); }

  // The kernel's answer when it forbids CMA or has none, or when the process is gone: then the
  // hang-up tells the real cause.
  static bool is_denial(Status status);

 private:
  Status copy(const RemoteRead& read) const;

  pid_t owner_;
  RingWriter& requests_;
  std::atomic<uint64_t>& help_state_;
  uint64_t ticket_ = 0;
  uint32_t reads_alone_ = 0;
  std::optional<RemoteRead> helped_part_;
  Status own_part_;
};

}  // namespace tether
