// The active endpoint: its bindings and its life. Its two types differ only in how they come by peers.
#pragma once

#include <rdma/fi_endpoint.h>

#include "api/av.hpp"
#include "api/cntr.hpp"
#include "api/cq.hpp"
#include "api/passive_endpoint.hpp"
#include "engine/engine.hpp"

namespace tether {

// Between two polls of a wind-down that began at `start`.
void nap_while_closing(Time start);

class Endpoint final : public Object<Endpoint, fid_ep>, private ConnectionObserver {
 public:
  // One direction of the endpoint.
  struct Side {
    Use<Cq> cq;
    uint64_t op_flags = 0;
    uint64_t always = FI_COMPLETION;  // flags of every operation; none with selective completion
    uint64_t caps = 0;                // what it may do; none until it is ready

    bool can(uint64_t needed) const { return (caps & needed) == needed; }
  };

  static Result<std::unique_ptr<Endpoint>> open(Domain& domain, const fi_info* info, void* context);
  Endpoint(Domain& domain, const fi_info& info, const Params& params, std::unique_ptr<EventLoop> loop,
           void* context);
  ~Endpoint();

  Domain& domain() const { return *domain_; }
  bool is_inherited() const { return domain_->is_inherited(); }
  Engine& engine() { return *engine_; }
  const Side& transmit() const { return transmit_; }
  const Side& receive() const { return receive_; }
  size_t inject_size() const { return inject_size_; }
  size_t multi_receive_minimum() const { return multi_receive_minimum_; }
  // Null on FI_EP_RDM.
  Peer* only_peer() const { return only_peer_; }
  // Null until an FI_EP_RDM endpoint is enabled.
  const AddressTable* addresses() const { return enabled_ && av_ ? &av_->table() : nullptr; }
  bool uses_descriptors() const {
    return network_->transports()[LinkKind::kVerbs] != nullptr && domain_->regions().knows_any_memory();
  }
  // Under the lock.
  void poll() { loop_->poll(); }
  PerLinkKind<Statistics> statistics();
  // Why a side cannot do something.
  int refusal(uint64_t needed) const;
  // Under the lock, between polls, until it gives true. The peers get no goodbye, so they will see a death.
  bool wind_down_for_exit();
  // Under the lock. From here on no queue, counter or progress thread polls it.
  void leave_waiters();

  int bind(::fid* other, uint64_t flags);
  // Before a call that enables it: an endpoint without an event queue takes its domain's.
  int bind_default_eq();
  int control(int command, void* argument);
  // In extension.cpp.
  int open_ops(const char* name, uint64_t flags, void** table);
  int get_option(int level, int name, void* value, size_t* length);
  int set_option(int level, int name, const void* value, size_t length);
  int get_name(void* address, size_t* length);
  int set_name(void* address, size_t length);
  ssize_t cancel(void* context);

  // FI_EP_MSG.
  int connect(const void* address, const void* data, size_t length);
  int accept(const void* data, size_t length);
  int shut_down(uint64_t flags);
  int get_peer(void* address, size_t* length);

 private:
  static constexpr size_t kCounterKinds = 6;

  Status take_address(const Address& wanted);
  int bind_cq(Cq& cq, uint64_t flags);
  int bind_counter(Cntr& counter, uint64_t flags);
  int bind_eq(Domain::Lock& lock, Eq& eq);
  int enable();
  int exchange_op_flags(bool set, uint64_t& flags);
  std::vector<Waiter*> waiters();
  void wind_down(Domain::Lock& lock);

  int begin_connecting(bool as_acceptor);
  Status accept_call(ConnectionRequest& call, const PrivateData& data);
  void on_established(const PrivateData& data) override;
  void on_refused(Status cause, const PrivateData& data) override;
  void on_shut_down() override;

  Use<Domain> domain_;
  Use<Av> av_;
  Use<Eq> eq_;
  std::array<Use<Cntr>, kCounterKinds> counters_;
  Side transmit_;
  Side receive_;
  uint64_t caps_;
  size_t inject_size_;
  size_t multi_receive_minimum_ = 64;
  bool enabled_ = false;
  bool closing_ = false;
  // Each needs those before it.
  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<Network> network_;
  std::optional<Engine> engine_;
  Peer* only_peer_ = nullptr;
  std::shared_ptr<RequestHandle> request_;  // that it was opened to accept
};

}  // namespace tether
