// Records that no honest writer puts in a shared-memory ring.
#include <unistd.h>

#include "link/shm/link.hpp"
#include "test/link/rig.hpp"

namespace tether {

TIMED_TEST(records_shm, a_malformed_record_ends_the_link) {
  const struct {
    const char* name;
    RecordKind kind;
    size_t length;
    PoolReference content;
  } cases[] = {
      {"kind 0", RecordKind{}, 8, {0, 8}},
      {"an unknown kind", RecordKind{99}, 8, {0, 16}},
      {"longer than any record", RecordKind::kFrame, kLongestRecord + 1, {}},
      {"half a reference", RecordKind::kPooledFrame, 4, {0, 8}},
      {"a frame that leaves the pool", RecordKind::kPooledFrame, 8, {kPoolBytes - 7, 8}},
      {"an offset that wraps", RecordKind::kPooledBulk, 8, {UINT32_MAX, 16}},
      {"a length that wraps", RecordKind::kPooledFrame, 8, {8, UINT32_MAX}},
      {"a frame that leaves the reserve", RecordKind::kPooledFrame, 8, {kPoolBytes + kChunkBytes - 7, 8}},
      {"bulk with half a label", RecordKind::kPooledBulk, 8, {0, 4}},
  };
  for (const auto& test : cases) {
    Host host(LinkKind::kShm);
    const Fd pair_file = must(create_shared_memory("pair", sizeof(PairMemory)));
    const Fd home_file = must(create_shared_memory("home", sizeof(HomeMemory)));
    const auto map_pair = [&] { return must(map_as<PairMemory>(pair_file)); };
    const auto map_home = [&] { return must(map_as<HomeMemory>(home_file)); };
    ShmHome home(host.loop(), Fd(), map_home());
    End end(host);
    end.link = must(ShmLink::open(home, {Fd(), getpid(), map_pair(), map_home(), 0, 1}, end));

    const Mapping<PairMemory> pair = map_pair();
    RingWriter writer(pair->rings[1], home.memory->doorbell, {});
    copy_bytes(writer.next_record(), bytes_of(test.content));
    writer.publish(test.kind, test.length);
    repeat_until([&] { host.poll(); }, [&] { return end.closed.has_value(); });
    cr_expect(end.closed->error() == EPROTO, "%s", test.name);
  }
}

}  // namespace tether
