// Anonymous shared memory that is passed by descriptor, and leaves no name behind.
#include "link/shm/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tether {
namespace {

// The kernel's word for some failures would mean something else to a dialler: EAGAIN from mmap(2) is no
// crowd at the peer, and a policy against memfds is no refusal by the peer.
Status failure_from_errno() {
  if (errno == EAGAIN || errno == ENOSPC) return Status(FI_ENOMEM);
  return errno == EACCES || errno == EPERM ? Status(FI_EOPNOTSUPP) : Status::from_errno();
}

bool passes_file_size_limit(size_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur;
}

// Strict overcommit charges each page of a memfd when it is first touched, and refuses one with SIGBUS.
bool may_refuse_pages() {
  const Fd setting(open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC));
  char mode = 0;
  return !setting.valid() || read(setting.get(), &mode, 1) != 1 || mode == '2';
}

bool allocate_pages(const Fd& memory, off_t size) {
  while (fallocate(memory.get(), 0, 0, size) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

// After mlockall(MCL_FUTURE), mmap(2) would make every page resident and count it against `ulimit -l`, for
// each peer anew. A mapping that is unlocked while it is small stays so as it grows.
Result<void*> map_unlocked(const Fd& memory, size_t size) {
  void* const seed = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (seed == MAP_FAILED) return failure_from_errno();
  munlock(seed, 1);
  void* const address = mremap(seed, 1, size, MREMAP_MAYMOVE);
  if (address != MAP_FAILED) return address;
  const Status status = failure_from_errno();
  munmap(seed, 1);
  return status;
}

}  // namespace

Result<Fd> create_shared_memory(const char* name, size_t size) {
  if (passes_file_size_limit(size)) return Status(EFBIG);  // the kernel would answer with SIGXFSZ
  const bool needs_pages_now = may_refuse_pages();
  const auto length = static_cast<off_t>(size);
  Fd memory(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory.valid() || ftruncate(memory.get(), length) != 0 ||
      (needs_pages_now && !allocate_pages(memory, length)) ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return failure_from_errno();
  }
  return memory;
}

Result<void*> map_shared_memory(const Fd& memory, size_t size) {
  struct stat facts{};
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  if (seals < 0 || fstat(memory.get(), &facts) != 0) return failure_from_errno();
  if ((seals & F_SEAL_SHRINK) == 0 || static_cast<size_t>(facts.st_size) != size) return Status(EPROTO);
  auto address = map_unlocked(memory, size);
  if (address.ok()) madvise(*address, size, MADV_DONTDUMP);
  return address;
}

void Unmap::operator()(void* address) const { munmap(address, size); }

}  // namespace tether
