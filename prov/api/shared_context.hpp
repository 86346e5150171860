// The transmit and receive contexts that several endpoints can share.
#pragma once

#include <rdma/fi_endpoint.h>

#include "api/domain.hpp"
#include "api/endpoint_options.hpp"
#include "api/side.hpp"

namespace tether {

// It holds nothing. The endpoints of a worker share their queues and pools in any case.
class SharedTransmitContext final : public Object<SharedTransmitContext, fid_stx> {
 public:
  static Result<std::unique_ptr<SharedTransmitContext>> open(Domain& domain, const fi_tx_attr* attributes,
                                                             void* context);
  SharedTransmitContext(Domain& domain, void* context) : Object(FI_CLASS_STX_CTX, context), domain_(domain) {}

  Domain& domain() const { return *domain_; }
  bool is_inherited() const { return domain_->is_inherited(); }

 private:
  Use<Domain> domain_;
};

// It has a worker from the start, since receives may be posted before any endpoint is bound. Its endpoints
// join that worker, whose lock guards it.
class SharedReceiveContext final : public Object<SharedReceiveContext, fid_ep> {
 public:
  static Result<std::unique_ptr<SharedReceiveContext>> open(Domain& domain, const fi_rx_attr* attributes,
                                                            void* context);
  SharedReceiveContext(Domain& domain, uint64_t op_flags, void* context);
  ~SharedReceiveContext();

  Domain& domain() const { return *domain_; }
  bool is_inherited() const { return domain_->is_inherited(); }
  const std::shared_ptr<Worker>& shared_worker() const { return resources_->worker; }
  ReceiveContext& receives() { return *receives_; }
  void note_rdma() { has_rdma_ = true; }

  // What api/messages.cpp asks of whatever takes receives.
  Worker* worker() const { return resources_->worker.get(); }
  const Side& receive() const { return receive_; }
  static int refusal(uint64_t /*needed*/) { return -FI_EOPNOTSUPP; }
  static bool shares_a_context() { return true; }
  ReceiveQueue& receive_queue() { return receives_->queue(); }
  size_t multi_receive_minimum() const { return multi_receive_minimum_; }
  bool uses_descs() const { return has_rdma_ && resources_->regions.knows_any_memory(); }
  // Whether there is a place for an entry that belongs to no message.
  bool has_queue() { return receive_queue().requests().completer().queue != nullptr; }

  // These take the lock.
  int control(int command, void* argument);
  int get_option(int level, int name, void* value, size_t* length);
  int set_option(int level, int name, const void* value, size_t length);
  ssize_t cancel(void* context);

 private:
  Worker::Lock lock() const;

  Use<Domain> domain_;
  WorkerResources* resources_ = nullptr;
  Side receive_;
  size_t multi_receive_minimum_ = kUsualMultiReceiveMinimum;
  bool has_rdma_ = false;  // one of its endpoints has had
  std::optional<ReceiveContext> receives_;
};

}  // namespace tether
