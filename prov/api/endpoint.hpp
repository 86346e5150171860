// The active endpoint: its options and its life. Its two types differ only in how they come by peers.
// A context of a scalable endpoint is one too.
#pragma once

#include <rdma/fi_endpoint.h>

#include "api/bindings.hpp"
#include "api/connection.hpp"
#include "api/scalable_endpoint.hpp"

namespace tether {

// Between two polls of a wind-down that began at `start`.
void nap_while_closing(Time start);

class Endpoint final : public Object<Endpoint, fid_ep> {
 public:
  // For which of FI_MSG and FI_TAGGED the flags and bindings let a call try api/fast_path.hpp.
  struct FastKinds {
    uint64_t injects = 0;
    uint64_t sends = 0;
    uint64_t receives = 0;
  };

  // For a control call: the lock of its worker, or before it has one that of the domain.
  class Lock {
   public:
    explicit Lock(const Endpoint& endpoint);

   private:
    std::optional<BiasedLock::Guard> of_domain_;
    std::optional<BiasedLock::Guard> of_worker_;
  };

  static Result<std::unique_ptr<Endpoint>> open(Domain& domain, const fi_info* info, void* context);
  Endpoint(Domain& domain, const fi_info& info, Params params, void* context);
  ~Endpoint();
  // Right after it is made, under the domain's lock.
  void become_context(size_t fid_class, ScalableEndpoint::Seat seat, const EndpointOptions& options,
                      std::unique_ptr<Network> network, bool admits_anyone);

  Domain& domain() const { return *domain_; }
  const Address& address() const { return network_->address(); }
  const Params& params() const { return params_; }
  bool is_inherited() const { return domain_->is_inherited(); }
  // Null until fi_enable. Its lock guards all that follows.
  Worker* worker() const { return worker_.load(std::memory_order_acquire); }
  bool is_enabled() const { return is_enabled_; }
  bool is_connection() const { return is_connection_; }
  bool shares_a_context() const {
    return bindings_.has_transmit_context() || bindings_.receive_context() != nullptr;
  }
  // Only once it is enabled.
  Engine& engine() { return *engine_; }
  // Only while it can receive, which it cannot with a shared context.
  ReceiveQueue& receive_queue() { return engine_->own_receive_queue(); }
  const Side& transmit() const { return transmit_; }
  const Side& receive() const { return receive_; }
  const FastKinds& fast_kinds() const { return fast_kinds_; }
  size_t inject_size() const { return options_.inject_size(); }
  size_t multi_receive_minimum() const { return options_.multi_receive_minimum(); }
  // For the header of each read, write and atomic.
  uint8_t access_flags() const { return access_flags_; }
  // Null on FI_EP_RDM, and until it is enabled.
  Peer* only_peer() const { return connection_ ? &connection_->peer() : nullptr; }
  const Source* only_source() const { return connection_ ? &connection_->peer().source() : nullptr; }
  // Null until an FI_EP_RDM endpoint is enabled.
  const AddressTable* addresses() const {
    return is_enabled_ && !is_connection_ ? &bindings_.av()->table() : nullptr;
  }
  bool uses_descs() const {
    return network_->transports()[LinkKind::kVerbs] != nullptr && resources_->regions.knows_any_memory();
  }
  void set_faults(const FaultChances& chances);
  PerLinkKind<Statistics> statistics();
  // Why a side cannot do something.
  int refusal(uint64_t needed) const;
  // Between polls, until it gives true. The peers get no goodbye, so they will see a death.
  bool wind_down_for_exit();

  // The rest take the locks that they need.
  int bind(::fid* other, uint64_t flags);
  int control(int command, void* argument);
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
  Status take_address(const Address& wanted);
  void use_late_counter(uint64_t flags);
  void allow_transmits();
  void choose_fast_kinds();
  int enable();
  Status start();
  void describe_for_stat(bool with_waits, std::string& lines);
  void forget_address(fi_addr_t index);
  int begin_connecting(bool as_acceptor);
  void wind_down();
  void stop();

  Use<Domain> domain_;
  ScalableEndpoint::Seat seat_;
  Bindings bindings_;
  Side transmit_;
  Side receive_;
  FastKinds fast_kinds_;
  std::atomic<Worker*> worker_ = nullptr;  // release and acquire: it publishes the bindings and the resources
  WorkerResources* resources_ = nullptr;
  Params params_;
  uint64_t caps_;
  EndpointOptions options_{params_};
  uint8_t access_flags_ = 0;
  bool is_connection_;
  bool admits_anyone_ = false;
  bool reports_peer_events_ = false;
  bool is_enabled_ = false;
  AddressTable::Observer address_observer_{Callback<fi_addr_t>::to<&Endpoint::forget_address>(this), {}};
  Worker::Resident resident_{Callback<bool, std::string&>::to<&Endpoint::describe_for_stat>(this)};
  uint64_t number_;  // among those of its process
  // Each needs those before it.
  std::unique_ptr<Network> network_;
  std::optional<Engine> engine_;
  std::optional<Connection> connection_;
  std::shared_ptr<RequestHandle> request_;  // that it was opened to accept
};

}  // namespace tether
