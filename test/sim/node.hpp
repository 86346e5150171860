// One endpoint and its worker, without their libfabric objects, on a simulated host.
#pragma once

#include "proto/engine.hpp"
#include "test/sim/load.hpp"
#include "test/sim/memory.hpp"
#include "test/sim/net.hpp"
#include "test/sim/report.hpp"
#include "test/sim/standby.hpp"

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
  RequestPools& pools() { return pools_; }
  RegionTable& regions() { return regions_; }
  CompletionQueue& completions() { return completions_; }
  // Of the operations that it has posted, the silent ones too.
  uint64_t ended_operations() const { return counter_.total(); }
  // A connection is not, until it is established.
  bool is_ready() const { return is_ready_; }

  // Nodes are introduced in the order of their numbers.
  void meet(size_t node);
  // Removes its address and inserts it again.
  void meet_again(size_t node);
  bool knows(size_t node) const { return node < known_; }
  // Null if there is none yet. It dials nobody.
  Session* session_with(size_t node);
  Peer& peer_of(const Session& session) const { return engine_.peer_of(session); }

  Time next_due() { return std::min(loop_.next_due(), host_.prepare_to_sleep()); }
  // While the program computes, only the standby thread takes turns.
  Time standby_due() { return standby_->next_due(next_due()); }
  void run_standby() {
    std::ignore = guarded([this] { standby_->take_turn(); });
  }
  // As libfabric's entry points do, it takes the worker's lock, and turns what escapes from the provider into
  // FI_ENOMEM.
  template <class Body>
  Status guarded(Body body) {
    host_.net().weather().on_call_by(host_);
    was_refused_for_memory_ = false;
    try {
      const Worker::Lock lock = worker_.lock();
      in_provider(body);
      return {};
    } catch (const std::bad_alloc&) {
      TRACE("a call of node %zu gives FI_ENOMEM", index());
      count(Total::kRefusedForMemory);
      was_refused_for_memory_ = true;
      return Status(FI_ENOMEM);
    }
  }
  // Of the latest call. An inject to a peer that was cut off gives FI_ENOMEM too.
  bool was_refused_for_memory() const { return was_refused_for_memory_; }
  void poll() {
    std::ignore = guarded([this] {
      loop_.look_at_every_socket();
      worker_.poll();
    });
  }
  Status post(Operation& operation);
  Status post(Receive& receive);
  // The entries of a peek and of a discard have FI_PEEK among their flags.
  Status peek(Receive& receive);
  Status take_claimed(Receive& receive);

 private:
  fi_addr_t entry_of(size_t node) const;
  Status send(Operation& operation);
  ReceiveArguments describe(Receive& receive, uint64_t flags);
  void register_memory(Load& load);
  void start_connection();
  void accept(ConnectionRequest& call);
  void on_established(const PrivateData& /*data*/) override { is_ready_ = true; }
  void on_refused(Status cause, const PrivateData& data) override;
  void on_shut_down() override;

  Host& host_;
  Worker worker_{Fd()};
  EventLoop& loop_ = worker_.loop();
  AddressTable table_;
  RegionTable regions_{{}};
  CompletionQueue completions_;
  Counter counter_;
  RequestPools pools_;
  Engine engine_;
  AddressTable::Observer address_observer_{Callback<fi_addr_t>::to<&Engine::forget>(&engine_), {}};
  std::optional<Acceptor> passive_;
  std::optional<StandbyActor> standby_;
  size_t known_ = 0;
  bool is_ready_ = true;
  bool was_refused_for_memory_ = false;
  bool is_shut_down_ = false;
};

}  // namespace tether::sim
