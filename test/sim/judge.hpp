// Holds a run to man/tether-guarantees.7.md: each completion as it comes, and the whole once all is quiet.
#pragma once

#include "test/sim/node.hpp"
#include "test/sim/system.hpp"

namespace tether::sim {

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
  // For a close with work pending.
  void on_close(Node& node);
  bool has_fate_struck() const { return fate_time_.has_value(); }
  // When an operation was last posted or ended.
  Time latest_event() const { return std::max(latest_event_, fate_time_.value_or(kDawn)); }
  // Whether a dial from `from` to `to` has run out of time.
  bool has_given_up(size_t from, size_t to) const { return has_given_up_[from][to]; }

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
  void on_receive(Node& node, Receive& receive, const Completion& completion);
  void on_arrival(const Node& node, Operation& operation, int error);
  void check_fetched(const Operation& operation) const;
  void check_budget(Node& node) const;
  void check_victim_is_missed(Node& node);

  bool must_arrive(const Operation& operation) const;
  bool may_have_lost_last_frames(size_t receiver) const;
  void check_order(size_t node) const;
  void check_end_of(Node& node, size_t other) const;

  Net& net_;
  const Plan& plan_;
  Load& load_;
  Time latest_event_ = kDawn;
  std::optional<Time> fate_time_;
  std::array<std::optional<Time>, kMostNodes> closes_since_;
  // By node: when it began to close, all its sessions were sound and no other fault was to come.
  std::array<bool, kMostNodes> closes_in_calm_{};
  // By node: it had a sound link to the victim, with no other fault to come.
  std::array<bool, kMostNodes> saw_fate_clearly_{};
  std::array<std::array<bool, kMostNodes>, kMostNodes> has_given_up_{};
  std::array<uint64_t, kMostNodes> accepted_{};  // operations, by node
};

}  // namespace tether::sim
