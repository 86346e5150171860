// What a seed decides before its run starts: the nodes, their settings, and what will befall them.
#include "test/sim/plan.hpp"

#include "test/sim/chance.hpp"
#include "test/sim/report.hpp"

namespace tether::sim {
namespace {

// Empty in a build without libsodium.
const Key& shared_key() {
  static const Key key = [] {
    auto made = Key::from(bytes_of(uint64_t{42}));
    return made.ok() ? *made : Key();
  }();
  return key;
}

void draw_timeouts(const Plan& plan, Params& params) {
  params.timeout =
      plan.has_short_timeouts ? dice.pick<Duration>({2s, 3s}) : dice.pick<Duration>({8s, 8s, 11s, 16s});
  params.connect_timeout = dice.one_in(2) ? params.timeout : std::min<Duration>(params.timeout, 8s);
  if (!plan.has_short_timeouts && dice.one_in(40)) params.timeout = 40s;
}

void draw_budgets(Params& params, bool must_grow) {
  if (dice.one_in(2)) {
    params.unexpected_bytes = dice.pick<size_t>({1, 2, 300});
    if (!must_grow)
      params.most_unexpected_bytes = params.unexpected_bytes * dice.pick<size_t>({1, 1, 3, 1000});
  }
  if (dice.one_in(2)) {
    params.unexpected_messages = dice.pick<size_t>({1, 2, 5, 12});
    if (!must_grow)
      params.most_unexpected_messages = params.unexpected_messages * dice.pick<size_t>({1, 1, 3, 1000});
  }
  if (dice.one_in(2)) params.reserve_messages = dice.pick<size_t>({1, 2, 4});
  if (dice.one_in(2)) params.reserve_bytes = dice.pick<size_t>({1, 100, 500});
}

// The limits at which a peer is cut off, at what an honest one can need.
void tighten_limits(Plan& plan) {
  constexpr size_t kCostOfShortAnswer = 96;
  uint32_t descriptors = 0;
  for (const NodePlan& node : plan.nodes) descriptors = std::max(descriptors, node.params.descriptors);
  for (NodePlan& node : plan.nodes) {
    node.params.most_cts = 0;
    node.params.most_cts_of_a_transfer = descriptors;
    node.params.largest_cost_of_answers =
        plan.most_pending * (kCostOfShortAnswer + kMostEager) + descriptors * kCostOfShortAnswer;
  }
}

Params draw_params(const Plan& plan, Pace pace) {
  Params params;
  params.links = plan.links;
  if (plan.links[LinkKind::kVerbs] && dice.one_in(4)) params.links[LinkKind::kTcp] = false;
  draw_timeouts(plan, params);
  params.most_pending = plan.most_pending;
  if (dice.one_in(2)) {  // With any of these it streams no message.
    if (dice.one_in(2)) params.eager_max = dice.pick<size_t>({0, 16, 100, kMostEager});
    if (dice.one_in(2)) params.read_align = dice.pick<size_t>({4, 64});
    params.bulk = dice.pick({BulkMode::kAuto, BulkMode::kGet, BulkMode::kPipeline});
  }
  params.max_retransmits = plan.may_run_out_of_retransmits ? dice.below(3) : 200;
  if (dice.one_in(2)) params.integrity = dice.one_in(2);
  if (dice.one_in(5)) params.faults = {0.15, 0.15, 0.15, dice.next()};
  if (plan.has_rails) {
    params.rails = dice.pick<size_t>({1, 2, 8, 8, 8});
    params.longest_unstriped = dice.pick<size_t>({0, 200});
    params.stripe_piece = dice.pick<size_t>({64, 256, 2048});
  }
  if (!dice.one_in(3)) params.max_links = plan.max_links;
  if (dice.one_in(3)) return params;
  draw_budgets(params, pace == Pace::kLastFirst);
  if (dice.one_in(2)) params.replay_bytes = dice.pick<size_t>({1, 2, 600});
  if (dice.one_in(2)) params.descriptors = dice.pick<uint32_t>({1, 2});
  return params;
}

NodePlan draw_node(const Plan& plan) {
  using enum Route;
  NodePlan node{};
  node.pace = dice.pick({Pace::kEarly, Pace::kEarly, Pace::kLate, Pace::kLate, Pace::kInOrder, Pace::kInOrder,
                         Pace::kLastFirst});
  node.params = draw_params(plan, node.pace);
  node.routes.resize(dice.between(plan.has_rails ? 2 : 1, 3));
  for (Route& route : node.routes)
    route = plan.has_rails && dice.one_in(2)
                ? kHome
                : dice.pick({kHome, kHome, kHome, kNowhere, kUnroutable, kRefused, kStranger});
  node.routes[dice.below(node.routes.size())] = kHome;
  // Behind a NAT a death may look like an outage, and the host and port then stay with the dead peer.
  node.is_behind_nat = dice.one_in(8) && (!plan.has_bare_addresses || plan.sequel != Sequel::kRestart);
  node.start =
      !plan.is_connection && !plan.has_short_timeouts && dice.one_in(10) ? dice.up_to(kLongestFault) : 0s;
  node.directs_receives = dice.one_in(2) || node.pace == Pace::kInOrder || plan.is_connection;
  node.ignores_tags = dice.one_in(2);
  node.packs_untagged = dice.one_in(3);
  node.peeks = dice.one_in(3);
  node.computing_spells = dice.pick<size_t>({0, 0, 1, 3, 8});
  return node;
}

void draw_fate(Plan& plan) {
  using enum Fate;
  plan.fate = dice.pick({kNone,       kNone,        kNone,        kNone,          kDeath,
                         kDeath,      kDeath,       kClose,       kClose,         kClose,
                         kClose,      kExit,        kExit,        kLastingOutage, kLastingOutage,
                         kNarrowPath, kShortOutage, kShortOutage, kIdleOutage,    kSuspension});
  const bool needs_network = plan.cuts_victim_off() || plan.fate == kShortOutage || plan.fate == kIdleOutage;
  if (needs_network && plan.links[LinkKind::kShm]) plan.fate = kClose;
  // The accepting side of a connection always waits for its client.
  if (plan.fate == kIdleOutage && plan.is_connection) plan.fate = kShortOutage;
  plan.outage = dice.pick({Outage::kSilence, Outage::kSilence, Outage::kFirewall, Outage::kRdmaDown});
  if (plan.outage == Outage::kRdmaDown && (plan.fate == kLastingOutage || !plan.links[LinkKind::kVerbs]))
    plan.outage = Outage::kFirewall;
  plan.victim = dice.below(plan.sites);
  plan.fate_step = dice.below(6 * plan.operations + 20);
  plan.fate_ends_storm = dice.one_in(2);

  if (plan.fate == kIdleOutage) {
    plan.sequel = Sequel::kMoreWork;
  } else if (!plan.is_connection && plan.ends_victim() && dice.one_in(plan.fate == kDeath ? 2 : 4)) {
    plan.sequel = Sequel::kRestart;
  } else if (!plan.is_connection && (plan.cuts_victim_off() || (plan.fate == kNone && plan.shortages > 0)) &&
             dice.one_in(2)) {
    plan.sequel = Sequel::kRenewal;
  } else if ((plan.ends_victim() || plan.cuts_victim_off()) && dice.one_in(plan.fate == kClose ? 3 : 6)) {
    plan.follower_step = dice.below(dice.pick<size_t>({1, 10, 100}));
  }
  plan.has_short_timeouts = plan.faults == 0 && plan.sequel == Sequel::kNone &&
                            (plan.ends_victim() || plan.cuts_victim_off()) && dice.one_in(2);
}

void trace_plan(const Plan& plan) {
  TRACE("connection %d, bare %d, awkward %d, fate %d for node %zu at step %zu", plan.is_connection,
        plan.has_bare_addresses, plan.has_awkward_links, static_cast<int>(plan.fate), plan.victim,
        plan.fate_step);
  TRACE("rails %d, most links %zu", plan.has_rails, plan.max_links.value_or(0));
  TRACE("sequel %d, outage %d, faults %zu, shortages %zu", static_cast<int>(plan.sequel),
        static_cast<int>(plan.outage), plan.faults, plan.shortages);
  for (const NodePlan& node : plan.nodes) {
    const Params& params = node.params;
    TRACE("node: pace %d, NAT %d, integrity %d, bulk %d, unexpected %zu (%zu B), replay %zu B, pending %zu",
          static_cast<int>(node.pace), node.is_behind_nat, params.integrity ? int{*params.integrity} : -1,
          static_cast<int>(params.bulk), params.unexpected_messages, params.unexpected_bytes,
          params.replay_bytes, params.most_pending);
    TRACE("      timeouts %g s and %g s, TCP %d, descriptors %u, directs %d, packs %d, peeks %d",
          in_seconds(params.timeout), in_seconds(params.connect_timeout), params.links[LinkKind::kTcp],
          params.descriptors, node.directs_receives, node.packs_untagged, node.peeks);
  }
}

}  // namespace

Plan Plan::draw() {
  Plan plan{};
  plan.is_connection = dice.one_in(8);
  plan.sites = plan.is_connection || !dice.one_in(3) ? 2 : 3;
  plan.links[LinkKind::kShm] = dice.one_in(6);
  plan.links[LinkKind::kVerbs] = dice.one_in(2);
  plan.links[LinkKind::kTcp] = !plan.links[LinkKind::kVerbs] || dice.one_in(2);
  plan.has_bare_addresses = !plan.is_connection && dice.one_in(5);
  plan.may_run_out_of_retransmits = dice.one_in(12);
  plan.has_awkward_links = dice.one_in(2);
  plan.largest_streamed = dice.pick<size_t>({0, 1500, 64 << 10});
  plan.most_pending = dice.one_in(3) ? dice.between(1, 3) : kMostPending;
  plan.has_rails = dice.one_in(3);
  if (plan.sites == 3 ? dice.one_in(2) : dice.one_in(8)) plan.max_links = dice.pick<size_t>({1, 1, 2});
  plan.operations = dice.between(plan.has_rails ? 20 : 2, 40);
  plan.faults = dice.pick<size_t>({0, 1, 2, 4, 8, 16, 32});
  plan.packets_per_fault = dice.pick<size_t>({3, 8, 20});
  plan.shortages = dice.one_in(4) ? dice.pick<size_t>({1, 2, 8}) : 0;
  plan.allocations_per_shortage = dice.pick<size_t>({5, 20, 60, 200});
  draw_fate(plan);

  const bool is_keyed = dice.one_in(8);
  if (is_keyed && shared_key()) count(Total::kKeyed);
  for (size_t i = 0; i < plan.sites + (plan.sequel == Sequel::kRestart ? 1 : 0); ++i) {
    NodePlan& node = plan.nodes.emplace_back(draw_node(plan));
    if (is_keyed) node.params.key = shared_key();
    if (i == plan.sites && plan.has_bare_addresses) node.start = 0s;
    if (i == plan.sites) node.routes = plan.nodes[plan.victim].routes;
    plan.longest_timeout = std::max(plan.longest_timeout, node.params.timeout);
  }
  tighten_limits(plan);
  trace_plan(plan);
  return plan;
}

}  // namespace tether::sim
