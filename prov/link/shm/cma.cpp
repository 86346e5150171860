// One-sided reads between processes, by cross-memory attach.
#include "link/shm/cma.hpp"

#include <sys/mman.h>
#include <sys/uio.h>

namespace tether {
namespace {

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

RemoteKey Exposures::expose() {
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

void Exposures::revoke(const RemoteKey& key) {
  if (Exposure* exposure = exposures_.find(key.words[1] ^ salt_)) release(*exposure);
}

void Exposures::revoke_all() {
  exposures_.for_each([this](Exposure& exposure) { release(exposure); });
}

void Exposures::release(Exposure& exposure) {
  if (exposure.guard != nullptr) guards_.release(*exposure.guard);
  exposures_.release(exposure);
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
