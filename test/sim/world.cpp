// One run: its nodes take turns by the simulated clock, until nothing is left to do.
#include "test/sim/world.hpp"

#include "test/sim/application.hpp"
#include "test/sim/chance.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {
namespace {

// Room for a long pause, a timeout and a close, one after the other, several times over.
constexpr Duration kLongestRun = 24 * kTimeout;
// Sessions that nothing waits for dial for ever. After this long without an event, that is all that goes on.
constexpr Duration kLongestQuiet = 4 * kTimeout;
constexpr size_t kMostSteps = 200'000;

class World {
 public:
  void live();

 private:
  void start(size_t node);
  void exit(size_t node);
  bool step();
  void take_turn(size_t node);
  bool is_ready() const;
  void take_steps(size_t most);
  void await_waking_of(size_t node);
  void close_early(size_t node);
  void strike();

  const Plan plan_ = Plan::draw();
  Net net_{plan_};
  Load load_{plan_};
  Judge judge_{net_, load_};
  std::array<std::unique_ptr<Node>, kMostNodes> nodes_;
  std::array<std::optional<Application>, kMostNodes> applications_;
  size_t steps_ = 0;
};

void World::live() {
  for (size_t node = plan_.sites; node-- > 0;) start(node);
  while (!is_ready()) REQUIRE(step(), "the connection is never established");
  net_.weather().start_storm();
  if (plan_.fate != Fate::kNone) {
    take_steps(plan_.fate_step);
    strike();
    if (plan_.follower_step) {
      take_steps(*plan_.follower_step);
      await_waking_of(plan_.follower());
      close_early(plan_.follower());
    }
  }
  while (step()) continue;

  net_.weather().end_storm();
  for (size_t node = 0; node < kMostNodes; ++node) {
    if (!nodes_[node]) continue;
    await_waking_of(node);
    judge_.check_finished(*nodes_[node]);
    applications_[node]->tidy_up();
    judge_.check_arrivals(*nodes_[node]);
    judge_.check_holds_nothing(*nodes_[node]);
  }
  const Time closing_since = now();
  for (auto& application : applications_) {
    if (application) application->close();
  }
  while (step()) REQUIRE(now() < closing_since + 2s, "closing takes long, with nothing to send");
  judge_.check_buffers();
}

bool World::is_ready() const {
  return std::ranges::all_of(nodes_, [](const auto& node) { return !node || node->is_ready(); });
}

void World::start(size_t node) {
  nodes_[node] = std::make_unique<Node>(net_.host(node), load_);
  applications_[node].emplace(*nodes_[node], load_, judge_);
  for (size_t other = 0; other < std::max(plan_.sites, node + 1); ++other) nodes_[node]->meet(other);
}

void World::exit(size_t node) {
  TRACE("node %zu exits", node);
  applications_[node].reset();
  nodes_[node].reset();
  net_.host(node).exit();
  judge_.on_exit(node);
}

// Skips to the next moment at which a node has something to do. False if there is none.
bool World::step() {
  Time due = kNever;
  size_t chosen = 0;
  const size_t first = dice.below(kMostNodes);
  for (size_t i = 0; i < kMostNodes; ++i) {
    const size_t node = (first + i) % kMostNodes;
    if (!nodes_[node]) continue;
    const Time wanted = std::min(nodes_[node]->next_due(), applications_[node]->next_due());
    if (const Time allowed = std::max({wanted, net_.host(node).paused_until, now()}); allowed < due) {
      due = allowed;
      chosen = node;
    }
  }
  const bool is_any_closing =
      std::ranges::any_of(applications_, [](const auto& a) { return a && a->is_closing(); });
  if (due == kNever || (!is_any_closing && due > judge_.latest_event() + kLongestQuiet)) return false;
  set_clock(due + 1us + dice.up_to(10us));
  REQUIRE(++steps_ < kMostSteps && now() < kDawn + kLongestRun, "the run does not end");
  take_turn(chosen);
  return true;
}

void World::take_turn(size_t node) {
  nodes_[node]->poll();
  judge_.watch(*nodes_[node]);
  const bool goes_on = applications_[node]->act();
  judge_.watch(*nodes_[node]);
  if (goes_on) return;
  judge_.check_holds_nothing(*nodes_[node]);
  exit(node);
}

void World::take_steps(size_t most) {
  while (most > 0 && step()) --most;
}

// A process that sleeps, or has yet to start, does not call fi_close().
void World::await_waking_of(size_t node) {
  const Host& host = net_.host(node);
  while (now() < host.paused_until) {
    if (!step()) set_clock(host.paused_until);
  }
}

void World::close_early(size_t node) {
  judge_.on_close(*nodes_[node]);
  applications_[node]->close();
}

void World::strike() {
  if (plan_.fate_ends_storm) net_.weather().end_storm();
  if (plan_.fate == Fate::kClose) await_waking_of(plan_.victim);
  judge_.on_fate(nodes_);
  if (plan_.fate == Fate::kClose) {
    close_early(plan_.victim);
  } else if (plan_.fate == Fate::kOutage) {
    TRACE("node %zu is cut off for good", plan_.victim);
    count(Total::kOutages);
    net_.weather().cut_off_for_good(plan_.victim);
  } else {
    count(plan_.fate == Fate::kDeath ? Total::kDeaths : Total::kRestarts);
    exit(plan_.victim);
  }
  for (size_t node = 0; node < plan_.sites; ++node) {
    if (!nodes_[node]) continue;
    if (plan_.fate == Fate::kRestart) nodes_[node]->meet(plan_.sites);
    applications_[node]->stir();
  }
  if (plan_.fate == Fate::kRestart) start(plan_.sites);
}

}  // namespace

uint64_t run(uint64_t seed) {
  dice = Dice(seed);
  set_clock(kDawn);
  World().live();
  return dice.next() ^ static_cast<uint64_t>(now().time_since_epoch().count());
}

}  // namespace tether::sim
