// One host with many links: none is starved, and none can stop the others.
#include "link/shm/layout.hpp"
#include "test/link/rig.hpp"

namespace tether {
namespace {

// Fills `count` links to a host that does not read, and checks that frames of `length` still pass on another.
void pass_stalled_readers(Rig& rig, size_t count, size_t length) {
  Host& sleepy = rig.add_host();
  std::vector<End*> blocked(count);
  for (End*& end : blocked) end = &rig.connect(rig.near_host, sleepy);
  sleepy.stalled = true;
  for (End* end : blocked) end->fill(kLargestFrame);

  for (size_t i = 0; i < unless_emulated(600U, 30); ++i) rig.send(rig.near, noise(length, i));
  for (uint64_t label = 1; label <= 10; ++label)
    rig.send_bulk(rig.near, label, noise(rig.near.link->limits().largest_bulk / label, label));
  rig.poll_until([&] { return rig.far.has_everything(); });

  sleepy.stalled = false;
  for (End* end : blocked) rig.poll_until([&] { return end->peer->has_everything() && end->writables > 0; });
}

}  // namespace

TEST_ON_EACH_LINK(crowd, stalled_readers_stop_nobody_else_and_lose_nothing) {
  Rig rig(kind);
  pass_stalled_readers(rig, 20, kLargestFrame);
}

TIMED_TEST(crowd_shm, frames_of_any_length_pass_when_stalled_readers_hold_the_whole_pool) {
  for (const size_t length : {size_t{8 << 10}, kLargestFrame}) {
    Rig rig(LinkKind::kShm);
    pass_stalled_readers(rig, kChunks * 5 / 8, length);
  }
}

TIMED_TEST(crowd_shm, readers_that_die_give_their_chunks_back) {
  Rig rig(LinkKind::kShm);
  for (uint32_t i = 0; i < kChunks; ++i) {
    End& doomed = rig.connect(rig.near_host, rig.far_host);
    // The link's reserve alone takes one.
    cr_assert(doomed.fill(kLargestFrame) > 1, "the pool is empty after %u deaths", i);
    doomed.peer->link.reset();
    rig.poll_until([&] { return doomed.closed.has_value(); });
  }
}

// More than the rings that are polled on every pass, the bits of a doorbell, and the events of one
// epoll_wait.
TEST_ON_EACH_LINK(crowd, every_one_of_many_peers_is_heard) {
  Rig rig(kind);
  std::vector<End*> ends(80);
  for (End*& end : ends) end = &rig.connect(rig.near_host, rig.far_host);
  for (const size_t burst : {size_t{1}, unless_emulated<size_t>(100, 20), size_t{1}}) {
    rig.settle();
    for (End* end : ends) {
      for (size_t i = 0; i < burst; ++i) rig.send(*end, noise(40, i));
    }
    for (End* end : ends) rig.poll_until([&] { return end->peer->has_everything(); });
  }
}

TEST_ON_EACH_LINK(crowd, a_quiet_peer_is_heard_beside_one_that_never_stops) {
  Rig rig(kind);
  End& quiet = rig.connect(rig.near_host, rig.far_host);
  rig.poll_until([&] {
    rig.send(rig.near, noise(8));
    if (rig.near.peer->frames >= 100 && quiet.peer->has_everything()) rig.send(quiet, noise(8, 1));
    return quiet.peer->frames >= 3;
  });
}

}  // namespace tether
