// The lane between two processes on one host: one-sided reads by cross-memory attach.
//
// A copy in progress cannot be stopped, and a process id may come to name another address space at any time.
// So each exposure has a guard word in its owner's memory, which a read takes last in the same system call.
// The read counts only if the guard still holds its secret value. That proves both that the memory was
// exposed throughout, and that it was the peer's. A write could have no such proof, so nobody writes.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <boost/container/deque.hpp>

#include "base/pool.hpp"
#include "link/lane.hpp"
#include "link/shm/mapping.hpp"
#include "worker/event_loop.hpp"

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

class CmaLane final : public Lane, boost::noncopyable {
 public:
  // `peer` is 0 if it lies outside our PID namespace.
  CmaLane(EventLoop& loop, GuardPool& guards, const bool& is_crowded, pid_t peer, uint64_t salt);
  ~CmaLane() { halt(); }

  // Two copies win by running at once, and from the cache. They do neither with more ranks than CPUs.
  bool beats_copies() const override { return is_crowded_; }
  RemoteKey expose(Bytes memory, MemoryRegion* region) override;
  void revoke(const RemoteKey& key) override;
  void get(const RemoteRead& read, MemoryRegion* region) override;

  // For a link that ends. From here on neither side reads, and give_back_reads() must follow in a poll.
  void halt();
  void give_back_reads();

 private:
  struct Exposure {
    Guard* guard = nullptr;
  };

  void release(Exposure& exposure);
  void run_reads();
  void complete_read(Status status);

  EventLoop& loop_;
  GuardPool& guards_;
  const bool& is_crowded_;
  pid_t peer_;
  uint64_t salt_;
  bool is_halted_ = false;
  Pool<Exposure> exposures_;
  boost::container::deque<RemoteRead> reads_;
  Task run_reads_{Callback<>::to<&CmaLane::run_reads>(this)};
};

// FI_EPERM: nothing of `owner` can be read, since the kernel forbids it or the process is gone.
// FI_EOPNOTSUPP: this range cannot be, since the kernel will not pin it or its guard does not hold.
// Either way the bytes must be asked for, and the owner's answer or its hang-up tells the real cause.
Status read_guarded(pid_t owner, const RemoteRead& read);

}  // namespace tether
