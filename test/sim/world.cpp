// One run: its nodes take turns by the simulated clock, until nothing is left to do.
#include "test/sim/world.hpp"

#include "test/sim/application.hpp"
#include "test/sim/chance.hpp"

namespace tether::sim {
namespace {

// In the longest timeout of the run: room for suspensions, deadlines and closes, one after the other.
constexpr int kLongestRun = 40;
constexpr size_t kMostSteps = 200'000;
// After an outage, a dial may have to time out on each link, and the next waits for its back-off.
constexpr Duration kRecovery = 5s;

class World {
 public:
  World() { set_heap_weather(&net_.weather()); }
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() { set_heap_weather(nullptr); }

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
  void run_until(Time time);
  void run_until_quiet();
  void settle();
  void judge_all();
  void strike();
  void close_victim();
  Duration longest_harmless_outage();
  void sit_out_outage();
  void restart();
  void renew();
  void begin_sequel();

  const Plan plan_ = Plan::draw();
  Net net_{plan_};
  Load load_{plan_};
  Judge judge_{net_, load_};
  std::array<std::unique_ptr<Node>, kMostNodes> nodes_;
  std::array<std::optional<Application>, kMostNodes> applications_;
  size_t steps_ = 0;
  Time horizon_ = kNever;  // no step is taken beyond it
};

void World::live() {
  always_log_info(plan_.shortages > 0);
  for (size_t node = plan_.sites; node-- > 0;) start(node);
  while (!is_ready()) REQUIRE(step(), "the connection is never established");
  net_.weather().start_storm();
  net_.weather().start_shortages();
  if (plan_.fate == Fate::kIdleOutage) {
    sit_out_outage();
  } else if (plan_.fate != Fate::kNone) {
    take_steps(plan_.fate_step);
    strike();
  }
  if (plan_.follower_step) {
    take_steps(*plan_.follower_step);
    await_waking_of(plan_.follower());
    close_early(plan_.follower());
  }
  if (plan_.sequel == Sequel::kRestart) restart();
  if (plan_.sequel == Sequel::kRenewal) renew();
  judge_all();

  const Time closing_since = now();
  for (auto& application : applications_) {
    if (application) application->close();
  }
  while (step())
    REQUIRE(now() < closing_since + (plan_.max_links ? 6s : 2s), "closing takes long, with nothing to send");
  judge_.check_buffers();
}

void World::run_until(Time time) {
  horizon_ = time;
  run_until_quiet();
  horizon_ = kNever;
  set_clock(std::max(now(), time));
}

void World::run_until_quiet() {
  while (step()) continue;
}

// A peer that was cut off before it knew of its session begins another, whose receives have failed already.
void World::settle() {
  run_until_quiet();
  net_.weather().end_storm();
  for (bool goes_on = true; std::exchange(goes_on, false); run_until_quiet()) {
    for (size_t node = 0; node < kMostNodes; ++node) {
      await_waking_of(node);
      if (!nodes_[node] || !judge_.are_any_parted()) continue;
      // Its peer may have been cut off at the other end alone, which raises no event here.
      applications_[node]->stir();
      run_until_quiet();
      await_waking_of(node);
      if (nodes_[node] && applications_[node]->take_leftovers()) goes_on = true;
    }
  }
}

void World::judge_all() {
  settle();
  for (size_t node = 0; node < kMostNodes; ++node) {
    if (!nodes_[node]) continue;
    judge_.check_finished(*nodes_[node]);
    applications_[node]->tidy_up();
    judge_.check_arrivals(*nodes_[node]);
    judge_.check_holds_nothing(*nodes_[node]);
  }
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
    const Time wanted =
        std::min(applications_[node]->is_computing() ? nodes_[node]->standby_due() : nodes_[node]->next_due(),
                 applications_[node]->next_due());
    if (const Time allowed = std::max({wanted, net_.host(node).paused_until(), now()}); allowed < due) {
      due = allowed;
      chosen = node;
    }
  }
  const bool is_any_closing =
      std::ranges::any_of(applications_, [](const auto& a) { return a && a->is_closing(); });
  // Sessions that nothing waits for dial for ever. After this long without an event, that is all that goes
  // on. No deadline runs while a call waits for its turn.
  const Time quiet_at =
      std::max(judge_.latest_event(), net_.weather().calm_at()) +
      plan_.longest_timeout * (plan_.fate == Fate::kNarrowPath ? 4 : 1) * (plan_.max_links ? 3 : 1) +
      kRecovery;
  if (due == kNever || due > horizon_ || (!is_any_closing && due > quiet_at)) return false;
  set_clock(due + 1us + dice.up_to(10us));
  REQUIRE(++steps_ < kMostSteps && now() < kDawn + kLongestRun * plan_.longest_timeout,
          "the run does not end");
  take_turn(chosen);
  return true;
}

void World::take_turn(size_t node) {
  if (applications_[node]->is_computing()) {
    nodes_[node]->run_standby();
    return judge_.watch(*nodes_[node]);
  }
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
  while (nodes_[node] && now() < net_.host(node).paused_until()) run_until(net_.host(node).paused_until());
}

void World::close_early(size_t node) {
  judge_.on_close(*nodes_[node]);
  applications_[node]->close(node != plan_.victim || plan_.fate != Fate::kExit);
}

void World::close_victim() {
  if (plan_.fate == Fate::kExit) count(Total::kExits);
  close_early(plan_.victim);
  if (!dice.one_in(4)) return;
  take_steps(dice.below(10));
  if (!nodes_[plan_.victim]) return;
  count(Total::kSuspendedCloses);
  Weather& weather = net_.weather();
  dice.one_in(2) ? void(weather.suspend_all()) : weather.suspend(net_.host(dice.below(plan_.sites)));
}

// The short timeout is for a first contact, and for a peer that cannot be called.
Duration World::longest_harmless_outage() {
  bool is_any_impatient = plan_.is_connection;
  for (size_t node = 0; node < plan_.sites; ++node) {
    is_any_impatient = is_any_impatient || plan_.nodes[node].is_behind_nat;
    for (size_t other = 0; other < plan_.sites; ++other) {
      const Session* const peer = nodes_[node]->session_with(other);
      if (other != node && (peer == nullptr || peer->stream() == nullptr)) is_any_impatient = true;
    }
  }
  Duration least = plan_.longest_timeout;
  for (const NodePlan& node : plan_.nodes)
    least = std::min(least, is_any_impatient ? node.params.connect_timeout : node.params.timeout);
  return least - kRecovery;
}

void World::strike() {
  Weather& weather = net_.weather();
  const bool heals = plan_.fate == Fate::kShortOutage || plan_.fate == Fate::kSuspension;
  if (plan_.fate_ends_storm || heals) weather.end_storm();
  if (plan_.fate == Fate::kClose || plan_.fate == Fate::kExit) await_waking_of(plan_.victim);
  judge_.on_fate(nodes_);
  switch (plan_.fate) {
    case Fate::kDeath:
      count(Total::kDeaths);
      exit(plan_.victim);
      break;
    case Fate::kLastingOutage:
      count(Total::kOutages);
      weather.start_outage(kNever);
      break;
    case Fate::kNarrowPath:
      weather.narrow_the_path();
      break;
    case Fate::kShortOutage:
      count(Total::kShortOutages);
      // A deadline may have been running since the storm began.
      weather.start_outage(
          std::max(now() + 1ms, (plan_.faults > 0 ? kDawn : now()) + longest_harmless_outage()));
      break;
    case Fate::kSuspension:
      if (const Time end = weather.suspend_all(); dice.one_in(2)) weather.start_outage(end);
      break;
    default:
      close_victim();
  }
  for (auto& application : applications_) {
    if (application) application->stir();
  }
}

// Work comes either just before the outage ends, or at its start to a victim that then sleeps through it.
void World::sit_out_outage() {
  judge_all();
  run_until_quiet();
  const Duration harmless = longest_harmless_outage();
  const Time end = now() + plan_.longest_timeout + kRecovery + dice.up_to(plan_.longest_timeout);
  net_.weather().start_outage(end);
  if (dice.one_in(2)) {
    count(Total::kIdleOutages);
    run_until(end - dice.up_to(harmless));
  } else {
    count(Total::kSleptOutages);
    applications_[plan_.victim]->begin_sequel();
    run_until(now() + dice.up_to(harmless / 2));
    net_.host(plan_.victim).pause_until(end);
    run_until(end);
  }
  begin_sequel();
}

// At a host and port, the new node would get whatever still looks for the old one. So it comes at once only
// if all the others have had the old one on a link, and they then post no more for that.
void World::restart() {
  const bool were_all_linked = std::ranges::all_of(nodes_, [&](const auto& node) {
    const Session* const peer = node ? node->session_with(plan_.victim) : nullptr;
    return !node || (peer != nullptr && peer->stream() != nullptr);
  });
  if (plan_.has_bare_addresses && (plan_.fate != Fate::kDeath || !were_all_linked)) run_until_quiet();
  while (nodes_[plan_.victim]) REQUIRE(step(), "node %zu never exits", plan_.victim);
  count(plan_.has_bare_addresses ? Total::kBareRestarts : Total::kRestarts);
  for (Operation& operation : load_.operations) {
    if (plan_.has_bare_addresses && operation.to == plan_.victim) operation.is_past = true;
  }
  for (const auto& node : nodes_) {
    if (node) node->meet(plan_.sites);
  }
  start(plan_.sites);
  begin_sequel();
}

void World::renew() {
  judge_all();
  net_.weather().heal();
  judge_.on_renewal();
  net_.weather().start_storm();
  begin_sequel();
}

void World::begin_sequel() {
  TRACE("the sequel begins");
  judge_.on_sequel();
  for (auto& application : applications_) {
    if (application) application->begin_sequel();
  }
}

}  // namespace

uint64_t run(uint64_t seed) {
  dice = Dice(seed);
  set_clock(kDawn);
  const size_t allocations = live_allocations();
  World().live();
  REQUIRE(live_allocations() == allocations, "%zu blocks of memory leak", live_allocations() - allocations);
  return dice.next() ^ static_cast<uint64_t>(now().time_since_epoch().count());
}

}  // namespace tether::sim
