// Which rings the poller looks at on every poll.
#include "link/shm/poller.hpp"
#include "test/link/rig.hpp"
#include "test/unit/loop.hpp"

namespace tether {
namespace {

struct PolledRing final : FrameSink {  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
  void ring_once() {
    cr_assert(writer.has_room(1));
    writer.publish(RecordKind::kFrame, 1);
    poller.poll();
    cr_assert(std::exchange(frames, 0) == 1);
  }
  void on_frame(Bytes /*frame*/) override { ++frames; }
  std::byte* place(uint64_t /*label*/, size_t /*length*/) override { return nullptr; }
  void on_placed(uint64_t /*label*/, size_t /*length*/) override {}
  void on_writable() override {}
  bool is_awaited() override { return false; }
  bool is_hot() const { return ring->bell == 0; }

  std::unique_ptr<EventLoop> loop = open_loop();
  std::unique_ptr<Ring> ring = std::make_unique<Ring>();
  std::atomic<uint64_t> doorbell = 0;
  RingPoller poller{*loop, doorbell};
  RingWriter writer{*ring, doorbell, {}};
  RingPoller::Member member{poller, {*ring, {}}, writer, *this, {}, {}};
  int frames = 0;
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
