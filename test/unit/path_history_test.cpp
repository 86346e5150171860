// When a broken link counts as an outage.
#include "session/path_history.hpp"

#include <thread>

#include "test/unit/loop.hpp"
#include "test/unit/support.hpp"

namespace tether {
namespace {

// A session whose link has just fallen silent.
struct SilentPath {
  SilentPath() { history.on_link_lost(exit, Status(FI_ETIMEDOUT), true); }

  // For long enough that the deadline comes far too late.
  void compute_and_then_poll() const {
    std::this_thread::sleep_for(std::chrono::milliseconds(2100));
    loop->poll_everything();
  }
  uint64_t outages() { return rails[{exit.kind, exit.name}].outages; }

  const Exit exit{LinkKind::kTcp, 0, "eth0"};
  const std::unique_ptr<EventLoop> loop = open_loop();
  BufferPool buffers;
  const Params params{};
  LinkBudget budget{*loop, params};
  RailTable rails;
  const Caller caller{*loop, buffers, params, {}, budget, rails};
  const Address peer{};
  PathHistory history{caller, peer};
};

}  // namespace

TIMED_TEST(path_history, a_silence_is_an_outage_once_the_peer_has_had_time_to_turn_out_dead) {
  SilentPath path;
  cr_expect(path.outages() == 0);
  repeat_until([&] { path.loop->poll_everything(); }, [&] { return path.outages() == 1; });
  cr_expect(path.history.down() == std::vector{path.exit});
}

TIMED_TEST(path_history, a_death_that_shows_only_after_a_computation_is_no_outage) {
  SilentPath path;
  path.compute_and_then_poll();
  path.history.end();
  cr_expect(path.outages() == 0);
  cr_expect(path.loop->next_due() == kNever);
}

TIMED_TEST(path_history, a_program_that_seldom_polls_still_hears_of_an_outage) {
  SilentPath path;
  for (int i = 0; i < 2; ++i) path.compute_and_then_poll();
  cr_expect(path.outages() == 1);
}

}  // namespace tether
