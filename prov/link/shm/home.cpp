// What all of a worker's shared-memory links have in common.
#include "link/shm/home.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

namespace tether {

Result<std::shared_ptr<HomeMemory>> ShmHome::map_home_of(pid_t peer, const Fd& its_file) {
  struct stat facts{};
  if (fstat(its_file.get(), &facts) != 0) return Status::from_errno();
  const std::pair key(peer, facts.st_ino);
  if (const auto known = peer_homes_.find(key); known != peer_homes_.end()) {
    if (std::shared_ptr<HomeMemory> mapping = known->second.lock()) return mapping;
  }
  std::erase_if(peer_homes_, [](const auto& entry) { return entry.second.expired(); });
  auto mapped = map_as<HomeMemory>(its_file);
  if (!mapped.ok()) return mapped.status();
  std::shared_ptr<HomeMemory> mapping = std::move(*mapped);
  peer_homes_[key] = mapping;
  long processes = 1;
  const pid_t own = getpid();
  for (pid_t previous = own; const auto& [home, its_mapping] : peer_homes_) {
    if (home.first != own && std::exchange(previous, home.first) != home.first) ++processes;
  }
  is_crowded = processes > sysconf(_SC_NPROCESSORS_ONLN);
  return mapping;
}

void ShmHome::keep_chunks_for(std::shared_ptr<const Ring> ring, pid_t reader, ChunkPool::Holder& holder) {
  const ChunkPool::Chunks chunks = holder.hand_over_unread();
  if (chunks.empty()) return;
  try {
    former_readers_.push_back({std::move(ring), reader, chunks});
  } catch (const std::bad_alloc&) {
    return;  // They stay taken for good, which is safe.
  }
  free_chunks_of_former_readers();
}

void ShmHome::free_chunks_of_former_readers() {
  std::erase_if(former_readers_, [this](const FormerReader& reader) {
    // Acquire: it pairs with the store at the end of the reader's link.
    const bool has_gone = reader.ring->reader_gone.load(std::memory_order_acquire) != 0 ||
                          (reader.pid != 0 && kill(reader.pid, 0) != 0 && errno == ESRCH);
    if (!has_gone) return false;
    for (const uint32_t chunk : reader.chunks) pool.drop(chunk);
    return true;
  });
}

}  // namespace tether
