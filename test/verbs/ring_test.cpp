// The inbox ring that a busy peer gets, and an idle one loses.
#include <cinttypes>
#include <deque>

#include "guest.hpp"

using namespace tether::test;

GUEST_SUITE(ring);

namespace {

// Inline, in a buffer, and in several pieces.
constexpr size_t kBurstSizes[] = {8, 300, 1, kSmall, 0, 2 * kKiB, 31, 5 * kKiB};

// Passes messages that are all in flight together, and gives how many pieces went to the ring. Receives
// take any tag, so each gets its own message only if the order is kept.
uint64_t pass_burst(Pair& pair, size_t count) {
  const uint64_t before = verbs_statistics(pair.sender).ring_writes;
  const auto size_of = [](size_t index) { return kBurstSizes[index % std::size(kBurstSizes)]; };
  std::deque<Receive> receives;
  std::deque<Send> sends;
  for (size_t i = 0; i < count; ++i)
    receives.emplace_back(pair.receiver, size_of(i), Envelope{.ignore = kAnyTag});
  for (size_t i = 0; i < count; ++i) {
    sends.emplace_back(pair.sender, pair.receiver, size_of(i), Envelope{.tag = i});
    if (i % 8 == 0) progress();
  }
  for (size_t i = 0; i < count; ++i) receives[i].expect(sends[i]);
  return verbs_statistics(pair.sender).ring_writes - before;
}

}  // namespace

Test(ring, a_busy_peer_is_on_the_ring_and_an_idle_one_on_send_in_order) {
  use_manual_progress();
  constexpr size_t kTrickle = 3;
  constexpr double kTricklePause = 0.2;
  Pair pair;
  check_eq(pass_burst(pair, kTrickle), 0, "ring writes of a new peer");
  const uint64_t pinned = verbs_statistics(pair.receiver).pinned;
  for (int round = 1; round <= 2; ++round) {
    const Case name("round %d", round);
    progress_until([&] { return pass_burst(pair, 200) > 0; }, "a busy peer to get a ring");
    check_eq(pass_burst(pair, kTrickle), kTrickle, "ring writes of a busy peer");
    check_eq(verbs_statistics(pair.receiver).pinned, pinned + 64 * kKiB,
             "bytes that are pinned, with one ring");
    progress_until([&] { return doze_for(kTricklePause), pass_burst(pair, kTrickle) == 0; },
                   "an idle peer to lose its ring");
    check_eq(pass_burst(pair, kTrickle), 0, "ring writes of an idle peer");
  }
  const fi_tether_stats statistics = verbs_statistics(pair.sender);
  report("%" PRIu64 " messages, %" PRIu64 " ring writes", statistics.eager, statistics.ring_writes);
  check_eq(statistics.reconnects, 0, "reconnects");
}
