// Maps one anonymous file of the leader's into both processes.
#include "util/bench/shared.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>

#include "util/common/system.hpp"

namespace tether::bench {
namespace {

void* map_leaders_file(const Team& team, std::size_t size) {
  struct Owner {
    pid_t pid;
    int fd;
  };
  const Descriptor ours(memfd_create("tether-bench", MFD_CLOEXEC), "memfd_create");
  check_system(ftruncate(ours.get(), static_cast<off_t>(size)), "ftruncate");
  const Owner leader = team.gather(Owner{getpid(), ours.get()}).front();
  const std::string path = "/proc/" + std::to_string(leader.pid) + "/fd/" + std::to_string(leader.fd);
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC), path.c_str());
  team.gather(true);  // The path lasts only as long as the leader's descriptor.

  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0);
  check_system(memory == MAP_FAILED ? -1 : 0, "mmap");
  return memory;
}

}  // namespace

SharedMemory::SharedMemory(const Team& team, std::size_t size)
    : data_(map_leaders_file(team, size)), size_(size) {}

SharedMemory::~SharedMemory() { munmap(data_, size_); }

}  // namespace tether::bench
