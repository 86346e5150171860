// What a worker's shared-memory links have in common, as links come and go.
#include <unistd.h>

#include <set>

#include "link/shm/home.hpp"
#include "test/link/rig.hpp"

namespace tether {
namespace {

Fd make_home_file() { return must(create_shared_memory("home", sizeof(HomeMemory))); }

// A link that puts one long frame in the pool, and ends before it is read. Gives the offset of that frame.
uint32_t send_and_end(ShmHome& home, const std::shared_ptr<Ring>& ring) {
  RingWriter writer(*ring, home.memory->doorbell, {});
  ChunkPool::Holder holder(home.pool, writer);
  const std::optional<uint32_t> offset = holder.allocate(kChunkBytes);
  cr_assert(offset.has_value());
  writer.publish(RecordKind::kPooledFrame, sizeof(PoolReference));
  home.keep_chunks_for(ring, getpid(), holder);
  return offset.value_or(0);
}

}  // namespace

TIMED_TEST(home_shm, the_chunks_of_an_ended_link_stay_taken_until_its_reader_has_gone) {
  Host host(LinkKind::kShm);
  ShmHome home(host.loop(), Fd(), must(map_as<HomeMemory>(make_home_file())));
  std::vector<std::shared_ptr<Ring>> rings;
  std::set<uint32_t> offsets;
  for (uint32_t i = 0; i < kChunks; ++i)
    offsets.insert(send_and_end(home, rings.emplace_back(std::make_shared<Ring>())));
  cr_expect(offsets.size() == kChunks && *offsets.rbegin() < kPoolBytes);
  cr_expect(send_and_end(home, std::make_shared<Ring>()) == kPoolBytes,
            "only the link's reserve should be left");

  for (const std::shared_ptr<Ring>& ring : rings) ring->reader_gone = 1;
  home.free_chunks_of_former_readers();
  cr_expect(send_and_end(home, std::make_shared<Ring>()) < kPoolBytes);
}

TIMED_TEST(home_shm, the_home_of_a_peer_is_mapped_once) {
  Host host(LinkKind::kShm);
  ShmHome home(host.loop(), Fd(), must(map_as<HomeMemory>(make_home_file())));
  const std::array files{make_home_file(), make_home_file()};
  const std::shared_ptr<HomeMemory> first = must(home.map_home_of(getpid(), files[0]));
  cr_expect(must(home.map_home_of(getpid(), files[0])) == first);
  cr_expect(must(home.map_home_of(getpid(), files[1])) != first);
}

}  // namespace tether
