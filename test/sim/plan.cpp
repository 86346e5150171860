// What a seed decides before its run starts: the nodes, their settings, and what will befall them.
#include "test/sim/plan.hpp"

#include "base/crc.hpp"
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

Params draw_params(const Plan& plan) {
  Params params;
  params.links = plan.links;
  params.timeout = params.connect_timeout = kTimeout;
  params.most_pending = plan.most_pending;
  if (dice.one_in(2)) params.eager_max = dice.pick<size_t>({0, 16, 100, kMostEager});
  if (dice.one_in(2)) params.read_align = dice.pick<size_t>({4, 64});
  params.bulk = dice.pick({BulkMode::kAuto, BulkMode::kAuto, BulkMode::kGet, BulkMode::kPipeline});
  params.max_retransmits = plan.may_run_out_of_retransmits ? dice.below(3) : 200;
  params.integrity = dice.one_in(4) && has_crc32c();
  if (dice.one_in(5)) params.faults = {0.15, 0.15, 0.15, dice.next()};
  if (dice.one_in(3)) return params;
  if (dice.one_in(2)) params.unexpected_bytes = params.most_unexpected_bytes = dice.pick<size_t>({1, 2, 300});
  if (dice.one_in(2))
    params.unexpected_messages = params.most_unexpected_messages = dice.pick<size_t>({1, 2, 5});
  if (dice.one_in(2)) params.replay_bytes = dice.pick<size_t>({1, 2, 600});
  if (dice.one_in(2)) params.descriptors = dice.pick<uint32_t>({1, 2});
  return params;
}

NodePlan draw_node(const Plan& plan) {
  using enum Route;
  NodePlan node{};
  node.params = draw_params(plan);
  node.routes.resize(dice.between(1, 3));
  for (Route& route : node.routes)
    route = dice.pick({kHome, kHome, kHome, kNowhere, kUnroutable, kRefused, kStranger});
  node.routes[dice.below(node.routes.size())] = kHome;
  node.is_behind_nat = dice.one_in(8);
  node.start = !plan.is_connection && dice.one_in(10) ? dice.up_to(kLongestFault) : 0s;
  node.pace = dice.pick({Pace::kEarly, Pace::kLate, Pace::kInOrder});
  node.directs_receives = dice.one_in(2) || node.pace == Pace::kInOrder || plan.is_connection;
  node.ignores_tags = dice.one_in(2);
  return node;
}

void trace_plan(const Plan& plan) {
  TRACE("connection %d, bare %d, awkward %d, fate %d for node %zu at step %zu", plan.is_connection,
        plan.has_bare_addresses, plan.has_awkward_links, static_cast<int>(plan.fate), plan.victim,
        plan.fate_step);
  for (const NodePlan& node : plan.nodes) {
    const Params& params = node.params;
    TRACE("node: pace %d, NAT %d, integrity %d, bulk %d, unexpected %zu (%zu B), replay %zu B, pending %zu",
          static_cast<int>(node.pace), node.is_behind_nat, params.integrity, static_cast<int>(params.bulk),
          params.unexpected_messages, params.unexpected_bytes, params.replay_bytes, params.most_pending);
  }
}

}  // namespace

Plan Plan::draw() {
  using enum Fate;
  Plan plan{};
  plan.is_connection = dice.one_in(8);
  plan.sites = plan.is_connection || !dice.one_in(3) ? 2 : 3;
  plan.links[LinkKind::kShm] = dice.one_in(6);
  plan.links[LinkKind::kVerbs] = dice.one_in(2);
  plan.links[LinkKind::kTcp] = !plan.links[LinkKind::kVerbs] || dice.one_in(2);
  plan.has_bare_addresses = !plan.is_connection && dice.one_in(6);
  plan.may_run_out_of_retransmits = dice.one_in(12);
  plan.has_awkward_links = dice.one_in(2);
  plan.most_pending = dice.one_in(3) ? dice.between(1, 3) : kMostPending;
  plan.operations = dice.between(2, 40);
  plan.faults = dice.pick<size_t>({0, 1, 2, 4, 8, 16, 32});
  plan.packets_per_fault = dice.pick<size_t>({3, 8, 20});

  plan.fate = dice.pick({kNone, kNone, kNone, kDeath, kRestart, kOutage, kClose, kClose});
  if (plan.fate == kRestart && (plan.is_connection || plan.has_bare_addresses)) plan.fate = kDeath;
  if (plan.fate == kOutage && plan.links[LinkKind::kShm]) plan.fate = kClose;
  plan.victim = dice.below(plan.sites);
  plan.fate_step = dice.below(6 * plan.operations + 20);
  plan.fate_ends_storm = dice.one_in(2);
  if (dice.one_in(plan.fate == kClose ? 3 : 8))
    plan.follower_step = dice.below(dice.pick<size_t>({1, 10, 100}));

  const bool is_keyed = dice.one_in(8);
  if (is_keyed && shared_key()) count(Total::kKeyed);
  for (size_t i = 0; i < plan.sites + (plan.fate == kRestart ? 1 : 0); ++i) {
    NodePlan& node = plan.nodes.emplace_back(draw_node(plan));
    if (is_keyed) node.params.key = shared_key();
    if (i == plan.sites) node.routes = plan.nodes[plan.victim].routes;
  }
  trace_plan(plan);
  return plan;
}

}  // namespace tether::sim
