// Anonymous shared memory that is passed by descriptor, and leaves no name behind.
#include "link/shm/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tether {

Result<Fd> create_shared_memory(const char* name, size_t size) {
  Fd memory(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory.valid() || ftruncate(memory.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return Status::from_errno();
  }
  return memory;
}

Result<void*> map_shared_memory(const Fd& memory, size_t size) {
  struct stat facts{};
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  if (seals < 0 || fstat(memory.get(), &facts) != 0) return Status::from_errno();
  if ((seals & F_SEAL_SHRINK) == 0 || static_cast<size_t>(facts.st_size) != size) return Status(EPROTO);
  void* const address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (address == MAP_FAILED) return Status::from_errno();
  return address;
}

void Unmap::operator()(void* address) const { munmap(address, size); }

}  // namespace tether
