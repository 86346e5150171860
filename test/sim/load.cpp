// The operations of a run, and what has become of each.
#include "test/sim/load.hpp"

#include "test/sim/chance.hpp"

namespace tether::sim {
namespace {

constexpr size_t kOperationsAfterRestart = 5;

void draw_work(Operation& operation, const Params& params, bool is_flood) {
  using enum CompletionLevel;
  using enum Operation::Kind;
  const Operation::Kind kind =
      dice.pick({kMessage, kMessage, kMessage, kMessage, kWrite, kRead, kFetchAdd, kAdd});
  operation.kind = is_flood && !dice.one_in(4) ? kMessage : kind;
  operation.is_silent =
      operation.kind != kRead && operation.kind != kFetchAdd && dice.one_in(is_flood ? 2 : 4);
  operation.is_injected =
      operation.is_silent || operation.is_atomic() || (operation.kind != kRead && dice.one_in(8));
  const size_t longest_inject = params.eager_max.value_or(kLeastEager);
  operation.length = operation.is_atomic()   ? sizeof(uint64_t)
                     : operation.is_injected ? dice.below(longest_inject + 1)
                                             : dice.below(dice.pick<size_t>({8, 140, 500, kLongestTransfer}));
  operation.level = operation.kind != kMessage ? kDelivery
                    : operation.is_silent      ? kInject
                                               : dice.pick({kInject, kInject, kTransmit, kDelivery, kMatch});
  operation.is_tagged = !dice.one_in(3);
  operation.tag = operation.is_tagged ? dice.below(3) : 0;
  operation.is_fenced = !operation.is_silent && dice.one_in(10);
  operation.has_wrong_key = operation.kind != kMessage && dice.one_in(25);

  operation.local = Buffer(operation.length, operation.is_atomic() ? 1 : 3);
  if (operation.kind == kWrite || operation.kind == kRead) operation.remote = Buffer(operation.length, 1);
  (operation.kind == kRead ? operation.remote : operation.local).fill(operation.id);
}

Receive receive_for(const Operation& message, const NodePlan& receiver) {
  const size_t room = dice.one_in(6) ? dice.below(message.length + 1) : message.length + dice.below(100);
  return {.node = message.to,
          .source = receiver.directs_receives ? std::optional(message.from) : std::nullopt,
          .is_tagged = message.is_tagged,
          .tag = receiver.ignores_tags ? std::nullopt : std::optional(message.tag),
          .sender = message.from,
          .buffer = Buffer(room, 3)};
}

}  // namespace

Load::Load(const Plan& plan) {
  Buffer::start_run();
  const bool is_flood = dice.one_in(3);
  const bool has_loops = !plan.is_connection && dice.one_in(4);
  const size_t flooder = dice.below(plan.sites);
  operations.resize(plan.operations + (plan.fate == Fate::kRestart ? kOperationsAfterRestart : 0));
  for (size_t id = 0; id < operations.size(); ++id) {
    Operation& operation = operations[id];
    operation.id = id;
    operation.from = is_flood && !dice.one_in(6) ? flooder : dice.below(plan.sites);
    operation.to = (operation.from + dice.between(has_loops ? 0 : 1, plan.sites - 1)) % plan.sites;
    if (id >= plan.operations) {
      operation.from = (plan.victim + dice.between(1, plan.sites - 1)) % plan.sites;
      operation.to = plan.sites;
      if (dice.one_in(2)) std::swap(operation.from, operation.to);
    }
    draw_work(operation, plan.nodes[operation.from].params, is_flood);
    if (operation.kind == Operation::kMessage)
      receives.push_back(receive_for(operation, plan.nodes[operation.to]));
  }
}

}  // namespace tether::sim
