// Which rings the poller looks at on every poll.
#include "link/shm/poller.hpp"
#include "test/link/rig.hpp"
#include "test/unit/loop.hpp"

namespace tether {
namespace {

struct PolledRing {
  void ring_once() {
    cr_assert(writer.has_room(1));
    writer.publish(RecordKind::kFrame, 1);
    poller.poll();
    cr_assert(!reader.ready());
  }
  void drain() { reader.pop(*reader.front()); }
  bool is_hot() const { return ring->bell == 0; }

  std::unique_ptr<EventLoop> loop = open_loop();
  std::unique_ptr<Ring> ring = std::make_unique<Ring>();
  std::atomic<uint64_t> doorbell = 0;
  RingPoller poller{*loop, doorbell};
  RingWriter writer{*ring, doorbell, {}};
  RingReader reader{*ring, {}};
  RingPoller::Member member{poller, reader, writer, Callback<>::to<&PolledRing::drain>(this), {}};
};

}  // namespace

TIMED_TEST(poller_shm, a_ring_turns_hot_at_its_second_record_within_a_tick_and_cools_when_idle) {
  PolledRing polled;
  for (int i = 0; i < 3; ++i) {
    polled.poller.tick();
    polled.ring_once();
    cr_expect(!polled.is_hot());
  }
  polled.ring_once();
  cr_expect(polled.is_hot());
  for (int i = 0; i < 2; ++i) polled.poller.tick();
  cr_expect(!polled.is_hot());
}

}  // namespace tether
