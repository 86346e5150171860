// A host that sleeps on its event loop's descriptor is woken when there is something to poll for.
#include <poll.h>

#include "link/shm/layout.hpp"
#include "test/link/rig.hpp"

namespace tether {
namespace {

bool is_woken(Host& host, int milliseconds = 0) {
  pollfd wait{host.loop().fd(), POLLIN, 0};
  return poll(&wait, 1, milliseconds) > 0;
}

// One host sleeps at a time.
EventLoop::Sleeper the_sleeper;

// Returns once the host has slept for a while undisturbed, with the sleeper still added.
void fall_asleep(Host& host, const std::function<void()>& after_poll = [] {}) {
  constexpr int kLongerThanDelayedAck = 60;
  must(host.loop().allow_watching());
  the_sleeper.hook.unlink();
  host.stalled = true;
  repeat_until(
      [&] {
        host.poll();
        after_poll();
      },
      [&] {
        if (!host.loop().add(the_sleeper)) return false;
        if (!is_woken(host, kLongerThanDelayedAck)) return true;
        the_sleeper.hook.unlink();
        return false;
      });
}

// Polls `host` only when it is woken, as a sleeping thread does.
void sleep_until(Rig& rig, Host& host, const std::function<bool()>& done) {
  rig.poll_until([&] {
    if (!is_woken(host)) return false;
    the_sleeper.hook.unlink();
    do host.poll();
    while (!done() && !host.loop().add(the_sleeper));
    return done();
  });
}

}  // namespace

TEST_ON_EACH_LINK(sleep, a_frame_wakes_the_reader) {
  Rig rig(kind);
  for (const size_t length : {size_t{1}, kLargestFrame, size_t{8}}) {
    // Traffic first, so that the link is one of the busy ones.
    rig.far_host.stalled = false;
    for (size_t i = 0; i < 20; ++i) rig.send(rig.near, noise(8, i));
    rig.poll_until([&] { return rig.far.has_everything(); });
    fall_asleep(rig.far_host);
    rig.send(rig.near, noise(length));
    sleep_until(rig, rig.far_host, [&] { return rig.far.has_everything(); });
  }
}

TEST_ON_EACH_LINK(sleep, a_frame_that_came_just_before_is_not_slept_through) {
  Rig rig(kind);
  must(rig.far_host.loop().allow_watching());
  for (size_t i = 0; i < 50; ++i) {
    rig.send(rig.near, noise(8, i));
    if (rig.far_host.loop().add(the_sleeper)) {
      cr_assert(is_woken(rig.far_host, 10'000));
      the_sleeper.hook.unlink();
    }
    rig.poll_until([&] { return rig.far.has_everything(); });
  }
}

TEST_ON_EACH_LINK(sleep, freed_room_wakes_the_writer) {
  for (const size_t length : {size_t{1000}, kLargestFrame}) {
    Rig rig(kind);
    rig.near.fill(length);
    fall_asleep(rig.near_host, [&] { rig.near.fill(length); });
    const size_t before = rig.near.writables;
    sleep_until(rig, rig.near_host, [&] { return rig.near.writables > before; });
  }
}

TIMED_TEST(sleep_shm, a_writer_sleeps_and_is_woken_while_other_readers_hold_the_whole_pool) {
  Rig rig(LinkKind::kShm);
  Host& idle = rig.add_host();
  std::vector<End*> ends(kChunks * 5 / 8);
  for (End*& end : ends) end = &rig.connect(rig.near_host, idle);
  idle.stalled = true;
  for (End* end : ends) end->fill(kLargestFrame);
  cr_assert(rig.near.fill(kLargestFrame) == 1, "the reserve should take one frame, and the pool none");
  fall_asleep(rig.near_host);
  sleep_until(rig, rig.near_host, [&] { return rig.near.writables > 0; });
  cr_assert(rig.near.send(noise(kLargestFrame)) == Posted::kAccepted);
}

TEST_ON_EACH_LINK(sleep, a_peers_death_wakes_the_sleeper) {
  Rig rig(kind);
  fall_asleep(rig.far_host);
  rig.near.link.reset();
  sleep_until(rig, rig.far_host, [&] { return rig.far.closed.has_value(); });
}

TEST_ON_EACH_LINK(sleep, a_frame_to_oneself_wakes_the_sleeper) {
  Rig rig(kind);
  End& self = rig.near_host.ends().emplace_back(rig.near_host);
  self.link = must(rig.near_host.transport().link_to_self(self));
  fall_asleep(rig.near_host);
  cr_assert(self.send(noise(8)) == Posted::kAccepted);
  sleep_until(rig, rig.near_host, [&] { return self.has_everything(); });
}

}  // namespace tether
