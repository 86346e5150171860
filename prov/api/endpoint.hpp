// The endpoint: its bindings, its life, and the checks on every operation.
#pragma once

#include <rdma/fi_endpoint.h>

#include "api/av.hpp"
#include "api/cq.hpp"
#include "api/eq.hpp"
#include "engine/engine.hpp"
#include "session/network.hpp"

namespace tether {

class Endpoint final : public Object<Endpoint, fid_ep> {
 public:
  // One direction of the endpoint.
  struct Side {
    Use<Cq> cq;
    uint64_t op_flags = 0;
    uint64_t always = FI_COMPLETION;  // flags of every operation; none with selective completion
    uint64_t caps = 0;                // what it may do; none until the endpoint is enabled

    bool can(uint64_t needed) const { return (caps & needed) == needed; }
  };

  static Result<std::unique_ptr<Endpoint>> open(Domain& domain, const fi_info* info, void* context);
  Endpoint(Domain& domain, const fi_info& info, const Params& params, std::unique_ptr<Reactor> reactor,
           void* context);
  ~Endpoint();

  Domain& domain() const { return *domain_; }
  Engine& engine() { return *engine_; }
  const Side& transmit() const { return transmit_; }
  const Side& receive() const { return receive_; }
  size_t inject_size() const { return inject_size_; }
  // Why `side` lacks a capability.
  int refusal() const { return enabled_ ? -FI_EOPNOTSUPP : -FI_EOPBADSTATE; }

  int bind(::fid* other, uint64_t flags);
  int control(int command, void* argument);
  int get_name(void* address, size_t* length);
  int set_name(const void* address, size_t length);
  ssize_t cancel(const void* context);

 private:
  Status listen(const Address& wanted);
  int bind_cq(Cq& cq, uint64_t flags);
  int enable();
  int exchange_op_flags(bool set, uint64_t& flags);
  boost::container::static_vector<Waiter*, 3> waiters();
  void wind_down(Domain::Lock& lock);

  Use<Domain> domain_;
  Use<Av> av_;
  Use<Eq> eq_;
  Side transmit_;
  Side receive_;
  uint64_t caps_;
  size_t inject_size_;
  bool enabled_ = false;
  pid_t process_;
  // Each needs those before it.
  std::unique_ptr<Reactor> reactor_;
  std::unique_ptr<Network> network_;
  std::optional<Engine> engine_;
};

}  // namespace tether
