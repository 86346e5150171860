// One endpoint, without its libfabric objects, on a simulated host.
#pragma once

#include "engine/engine.hpp"
#include "test/sim/load.hpp"
#include "test/sim/net.hpp"

namespace tether::sim {

class Node final : private ConnectionObserver {
 public:
  Node(Host& host, Load& load);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node();

  size_t index() const { return host_.node(); }
  Host& host() const { return host_; }
  Engine& engine() { return engine_; }
  RegionTable& regions() { return regions_; }
  CompletionQueue& completions() { return completions_; }
  // Of the operations that it has posted, the silent ones too.
  uint64_t ended_operations() const { return tally_.counts().successes + tally_.counts().errors; }
  // A connection is not, until it is established.
  bool is_ready() const { return is_ready_; }

  // Nodes are introduced in the order of their numbers.
  void meet(size_t node);
  bool knows(size_t node) const { return node < known_; }
  // Null if there is none yet. It dials nobody.
  Peer* session_with(size_t node);

  Time next_due() { return std::min(reactor_.next_due(), host_.prepare_to_sleep()); }
  void poll() { reactor_.poll_everything(); }
  Status post(Operation& operation);
  void post(Receive& receive);

 private:
  void register_memory(Load& load);
  void start_connection();
  void accept(Call& call);
  void on_established(const PrivateData& /*data*/) override { is_ready_ = true; }
  void on_refused(Status cause, const PrivateData& data) override;
  void on_shut_down() override;

  Host& host_;
  Reactor reactor_{Fd()};
  AddressTable table_;
  RegionTable regions_{{}};
  CompletionQueue completions_;
  Tally tally_;
  Engine engine_;
  std::optional<Door> passive_;
  size_t known_ = 0;
  bool is_ready_ = true;
  bool is_shut_down_ = false;
};

}  // namespace tether::sim
