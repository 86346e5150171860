// The lane between two processes on one host: one-sided reads by cross-memory attach.
#include "link/shm/cma.hpp"

#include <sys/mman.h>
#include <sys/uio.h>

#include "base/log.hpp"

namespace tether {
namespace {

constexpr LaneLimits kCmaLimits{.alignment = 64,
                                .largest_read = 2 << 20};  // a few hundred microseconds without polling

iovec remote(uint64_t address, size_t length) { return {reinterpret_cast<void*>(address), length}; }

bool is_denial(int error) { return error == EPERM || error == EACCES || error == ENOSYS || error == ESRCH; }

}  // namespace

Guard* GuardPool::acquire() {
  if (free_.empty()) {
    void* const address =
        mmap(nullptr, sizeof(Page), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) return nullptr;
    Mapping<Page> page(static_cast<Page*>(address), Unmap{sizeof(Page)});
    madvise(address, sizeof(Page), MADV_WIPEONFORK);
    free_.reserve((pages_.size() + 1) * page->size());
    for (Guard& guard : *pages_.emplace_back(std::move(page))) free_.push_back(&guard);
  }
  Guard* const guard = free_.back();
  free_.pop_back();
  return guard;
}

void GuardPool::release(Guard& guard) {
  guard.store(0, std::memory_order_relaxed);
  // A reader that sees the memory reused then sees the guard cleared, since it reads the guard last.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  free_.push_back(&guard);
}

CmaLane::CmaLane(EventLoop& loop, GuardPool& guards, const bool& is_crowded, pid_t peer, uint64_t salt)
    : Lane(kCmaLimits), loop_(loop), guards_(guards), is_crowded_(is_crowded), peer_(peer), salt_(salt) {
  if (peer == 0) stop_reading();
}

RemoteKey CmaLane::expose(Bytes /*memory*/, MemoryRegion* /*region*/) {
  Exposure& exposure = exposures_.acquire();
  exposure.guard = guards_.acquire();
  if (exposure.guard == nullptr) {
    release(exposure);
    return {};
  }
  const uint64_t secret = Pool<Exposure>::handle_of(exposure) ^ salt_;
  exposure.guard->store(secret, std::memory_order_relaxed);  // the frame that carries the key publishes it
  return {{address_of(exposure.guard), secret}};
}

void CmaLane::revoke(const RemoteKey& key) {
  if (Exposure* exposure = exposures_.find(key.words[1] ^ salt_)) release(*exposure);
}

void CmaLane::release(Exposure& exposure) {
  if (exposure.guard != nullptr) guards_.release(*exposure.guard);
  exposures_.release(exposure);
}

void CmaLane::get(const RemoteRead& read, MemoryRegion* /*region*/) {
  reads_.push_back(read);
  loop_.soon(run_reads_);
}

void CmaLane::run_reads() {
  for (size_t copied = 0; !is_halted_ && !reads_.empty() && copied < kCmaLimits.largest_read;) {
    copied += reads_.front().target.size();
    const Status status = can_read() ? read_guarded(peer_, reads_.front()) : Status(FI_EPERM);
    if (can_read() && status.error() == FI_EPERM) {
      log_info("process %d cannot be read; its long messages take two copies", peer_);
      stop_reading();
    }
    complete_read(status);
  }
  if (!is_halted_ && !reads_.empty()) loop_.soon(run_reads_);
}

void CmaLane::complete_read(Status status) {
  const Callback<Status> on_done = reads_.front().on_done;
  reads_.pop_front();
  on_done(status);
}

void CmaLane::halt() {
  is_halted_ = true;
  exposures_.for_each([this](Exposure& exposure) { release(exposure); });
}

void CmaLane::give_back_reads() {
  while (!reads_.empty()) complete_read(Status(FI_ECONNABORTED));
}

Status read_guarded(pid_t owner, const RemoteRead& read) {
  uint64_t guard = 0;
  const std::array targets{iovec_of(read.target), iovec{&guard, sizeof guard}};
  const std::array sources{remote(read.address, read.target.size()), remote(read.key.words[0], sizeof guard)};
  const ssize_t length =
      process_vm_readv(owner, targets.data(), targets.size(), sources.data(), sources.size(), 0);
  if (length < 0 && is_denial(errno)) return Status(FI_EPERM);
  const bool is_whole = length == static_cast<ssize_t>(total_length(targets));
  return is_whole && guard == read.key.words[1] ? Status() : Status(FI_EOPNOTSUPP);
}

}  // namespace tether
