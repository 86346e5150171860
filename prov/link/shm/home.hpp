// What all of a worker's shared-memory links have in common.
#pragma once

#include <map>

#include "link/shm/chunk_pool.hpp"
#include "link/shm/cma.hpp"
#include "link/shm/mapping.hpp"
#include "link/shm/poller.hpp"

namespace tether {

struct ShmHome {
  ShmHome(EventLoop& its_loop, Fd its_file, Mapping<HomeMemory> its_memory)
      : loop(its_loop), file(std::move(its_file)), memory(std::move(its_memory)) {}

  // All links to one worker of a peer share one mapping of its home.
  Result<std::shared_ptr<HomeMemory>> map_home_of(pid_t peer, const Fd& its_file);

  // For a link that has ended. A live reader reads on, so what it has yet to read stays taken until it has
  // gone.
  void keep_chunks_for(std::shared_ptr<const Ring> ring, pid_t reader, ChunkPool::Holder& holder);
  void free_chunks_of_former_readers();

  EventLoop& loop;
  Fd file;
  std::shared_ptr<HomeMemory> memory;
  ChunkPool pool;
  GuardPool guards;
  bool is_crowded = false;  // at its latest link, it and its peers were more processes than the host has CPUs
  RingPoller poller{loop, memory->doorbell};

 private:
  struct FormerReader {
    std::shared_ptr<const Ring> ring;
    pid_t pid;
    ChunkPool::Chunks chunks;
  };

  // The numbers of memory files wrap, so the process is a part of the key.
  std::map<std::pair<pid_t, ino_t>, std::weak_ptr<HomeMemory>> peer_homes_;
  std::vector<FormerReader> former_readers_;
};

}  // namespace tether
