// The operations of a run, and what has become of each.
#include "test/sim/load.hpp"

#include "test/sim/chance.hpp"

namespace tether::sim {
namespace {

constexpr size_t kOperationsInSequel = 8;

void draw_work(Operation& operation, const Params& params, std::optional<Operation::Kind> flood) {
  using enum CompletionLevel;
  using enum Operation::Kind;
  const Operation::Kind kind =
      dice.pick({kMessage, kMessage, kMessage, kMessage, kWrite, kRead, kFetchAdd, kAdd});
  const bool is_flood = flood == kMessage;
  operation.kind = flood && !dice.one_in(4) ? *flood : kind;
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
  using enum Receive::Probe;
  const bool packs = receiver.packs_untagged && !message.is_tagged;
  const bool peeks = receiver.peeks && message.is_tagged;
  return {.node = message.to,
          .source = receiver.directs_receives ? std::optional(message.from) : std::nullopt,
          .is_tagged = message.is_tagged,
          .tag = receiver.ignores_tags ? std::nullopt : std::optional(message.tag),
          .own = &message,
          .buffer = packs ? Buffer(room + dice.pick<size_t>({1, 200, kLongestTransfer}), 1) : Buffer(room, 3),
          .multi_minimum = packs ? std::optional(dice.pick<size_t>({0, 1, 64})) : std::nullopt,
          .probe = peeks ? dice.pick({kNoPeek, kPost, kClaim, kClaim, kDiscard, kClaimAndDiscard}) : kNoPeek};
}

// The node's last message gets a tag of its own, and its receive goes first. A fence would wait for an
// earlier message to be received, and so would a copy once the sender's own budget is full of others that
// await a match.
void put_last_first(Load& load, const Plan& plan, size_t node) {
  Operation* last = nullptr;
  for (Operation& operation : std::span(load.operations).first(plan.operations)) {
    if (operation.to != node) continue;
    operation.is_fenced = false;
    if (operation.is_injected) operation.level = std::min(operation.level, CompletionLevel::kDelivery);
    if (operation.kind == Operation::kMessage) last = &operation;
  }
  if (last == nullptr) return;
  const auto own = std::ranges::find(load.receives, last, &Receive::own);
  own->is_tagged = last->is_tagged = true;
  own->tag = last->tag = kLastTag;
  own->multi_minimum.reset();
  own->probe = Receive::kNoPeek;
  // A budget grows only for a peer that is awaited, and a third node may hold that one up.
  if (plan.sites > 2) own->source.reset();
  std::rotate(load.receives.begin(), own, std::next(own));
}

}  // namespace

Load::Load(const Plan& plan) {
  Buffer::start_run();
  std::optional<Operation::Kind> flood;
  if (dice.one_in(2)) flood = dice.pick({Operation::kMessage, Operation::kMessage, Operation::kRead});
  const bool has_loops = !plan.is_connection && dice.one_in(4);
  const size_t flooder = dice.below(plan.sites);
  operations.resize(plan.operations + (plan.sequel != Sequel::kNone ? kOperationsInSequel : 0));
  for (size_t id = 0; id < operations.size(); ++id) {
    Operation& operation = operations[id];
    operation.id = id;
    operation.from = flood && !dice.one_in(6) ? flooder : dice.below(plan.sites);
    operation.to = (operation.from + dice.between(has_loops ? 0 : 1, plan.sites - 1)) % plan.sites;
    operation.is_in_sequel = id >= plan.operations;
    if (operation.is_in_sequel) {
      operation.from = (plan.victim + dice.between(1, plan.sites - 1)) % plan.sites;
      operation.to = plan.sequel == Sequel::kRestart ? plan.sites : plan.victim;
      if (dice.one_in(2)) std::swap(operation.from, operation.to);
    }
    draw_work(operation, plan.nodes[operation.from].params, flood);
    if (operation.kind == Operation::kMessage)
      receives.push_back(receive_for(operation, plan.nodes[operation.to]));
  }
  for (size_t node = 0; node < plan.sites; ++node) {
    if (plan.nodes[node].pace == Pace::kLastFirst) put_last_first(*this, plan, node);
  }
}

}  // namespace tether::sim
