// Holds a run to man/tether-guarantees.7.md: each completion as it comes, and the whole once all is quiet.
#pragma once

#include "test/sim/witness.hpp"

namespace tether::sim {

inline void give_back(Buffer& buffer) { REQUIRE(buffer.poison(), "a byte outside a buffer is written"); }

class Judge {
 public:
  Judge(Net& net, Load& load) : net_(net), plan_(net.plan()), load_(load) {}

  // In judge.cpp: as things happen.
  void on_posted(Node& node, Operation& operation, Status status);
  void on_cancelled(Node& node, Operation& operation);
  // After anything that `node` has done.
  void watch(Node& node);
  // `nodes` are all that there are, the victim among them.
  void on_fate(std::span<const std::unique_ptr<Node>> nodes);
  // For a close or an exit with work pending.
  void on_close(Node& node);
  void on_sequel();
  // What has not arrived by now never may, and nothing may fail from here on.
  void on_renewal();
  // Whether a message may be lost, so that no program should wait for one.
  bool may_lose_messages() const {
    return (fate_time_ && (plan_.ends_victim() || plan_.cuts_victim_off())) || witness_.are_any_parted();
  }
  bool are_any_parted() const { return witness_.are_any_parted(); }
  // When an operation was last posted or ended.
  Time latest_event() const { return latest_event_; }
  // Whether a dial from `from` to `to` has run out of time.
  bool has_given_up(size_t from, size_t to) const { return has_given_up_[from][to]; }

  // In receipts.cpp: for a receive that the provider has taken, or whose peek has set a message aside.
  void on_posted(Receive& receive);

  // In verdict.cpp: when nothing more happens.
  void check_finished(Node& node) const;
  void check_holds_nothing(Node& node) const;
  void check_arrivals(Node& node) const;
  // Its buffers are no longer the provider's.
  void on_exit(size_t node);
  void check_buffers() const;

 private:
  // Whether a lasting fault lies between the two. If not, nothing may fail.
  bool is_severed(size_t node, size_t other) const;
  bool is_closed(size_t node) const { return closes_since_[node].has_value(); }
  bool can_dial_home_of(size_t node) const;
  void check_error(Node& node, size_t other, int error);
  void on_completion(Node& node, Operation& operation, int error);
  void on_arrival(const Node& node, Operation& operation, int error);
  void check_fetched(const Operation& operation) const;
  void check_budget(Node& node);
  void check_victim_is_missed(Node& node);

  Operation& message_for(const Receive& receive, const Completion& completion);
  void on_peek(Node& node, Receive& receive, const Completion& completion);
  void on_receive(Node& node, Receive& receive, const Completion& completion);
  void on_message(Node& node, Receive& receive, const Completion& completion);
  void on_no_message(Node& node, Receive& receive, int error);
  void check_order(size_t node) const;

  bool is_due(const Operation& operation) const {
    return !operation.is_past && (!operation.is_in_sequel || has_sequel_begun_);
  }
  bool is_taken_for_sent(const Operation& operation) const;
  bool may_be_lost(const Operation& operation) const;
  bool may_close_too_soon(size_t sender, size_t receiver) const;
  void check_end_of(Node& node, size_t other) const;

  Net& net_;
  const Plan& plan_;
  Load& load_;
  Witness witness_{plan_};
  Time latest_event_ = kDawn;
  bool has_sequel_begun_ = false;
  bool has_healed_ = false;
  size_t posted_receives_ = 0;
  std::array<Amount, kMostNodes> largest_budgets_{};
  std::optional<Time> fate_time_;
  std::array<std::optional<Duration>, kMostNodes> closes_since_;  // in the node's running time
  std::array<bool, kMostNodes> has_closed_at_deadline_{};
  std::array<bool, kMostNodes> has_closed_after_reset_{};
  // By node: when it began to close, all its sessions were sound and no other fault was to come.
  std::array<bool, kMostNodes> closes_in_calm_{};
  // By node: it had a sound link to the victim, with no other fault to come.
  std::array<bool, kMostNodes> saw_fate_clearly_{};
  std::array<std::array<bool, kMostNodes>, kMostNodes> has_given_up_{};
  std::array<uint64_t, kMostNodes> accepted_{};  // operations, by node
};

}  // namespace tether::sim
