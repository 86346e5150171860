// The queues, counters, contexts and addresses that are bound to an endpoint, and the worker that they lead
// it to.
#pragma once

#include "api/av.hpp"
#include "api/cntr.hpp"
#include "api/cq.hpp"
#include "api/eq.hpp"
#include "api/shared_context.hpp"

namespace tether {

// The domain's lock guards it. After join(), only the counters change.
class Bindings {
 public:
  Bindings(Domain& domain, const fi_ep_attr& attributes)
      : domain_(domain),
        awaits_transmit_context_(attributes.tx_ctx_cnt == FI_SHARED_CONTEXT),
        awaits_receive_context_(attributes.rx_ctx_cnt == FI_SHARED_CONTEXT) {}

  // For an endpoint with these capabilities. After join(), `worker` is the one that that gave.
  int bind(::fid* other, uint64_t flags, uint64_t caps, const std::shared_ptr<Worker>& worker);
  // Says what an endpoint with these capabilities still lacks, or 0. It may take the domain's event queue.
  int complete(uint64_t caps, bool is_connection);
  // From here on its queues and counters poll the worker that this gives. If it fails, it has no effect.
  Result<WorkerResources*> join(bool is_connection, ProgressMode mode);

  Av* av() const { return av_.get(); }
  Eq* eq() const { return eq_.get(); }
  bool has_transmit_context() const { return static_cast<bool>(transmit_context_); }
  SharedReceiveContext* receive_context() const { return receive_context_.get(); }
  // FI_COMPLETION, unless that direction has selective completion.
  uint64_t forced_flags(bool of_transmit) const { return side(of_transmit).forced_flags; }
  // After join().
  Completers completers() const;

 private:
  static constexpr size_t kCounterKinds = 6;

  struct Side {
    Use<Cq> cq;
    uint64_t forced_flags = FI_COMPLETION;
  };

  // Its places among the workers that its queues and counters poll.
  struct Seats {
    Cq::Workers::Seat transmit;
    Cq::Workers::Seat receive;
    std::array<PollSet<>::Seat, kCounterKinds> counters;
    PollSet<>::Seat events;
  };

  const Side& side(bool of_transmit) const { return of_transmit ? transmit_ : receive_; }
  int bind_cq(Cq& cq, uint64_t flags);
  int bind_counter(Cntr& counter, uint64_t flags, const std::shared_ptr<Worker>& worker);
  template <class Bound>
  int bind_once(Use<Bound>& place, Bound& bound);
  int bind_eq(Eq& eq);
  Result<std::shared_ptr<Worker>> choose_worker();

  Domain& domain_;
  bool awaits_transmit_context_;
  bool awaits_receive_context_;
  Use<SharedTransmitContext> transmit_context_;
  Use<SharedReceiveContext> receive_context_;
  Use<Av> av_;
  Use<Eq> eq_;
  std::array<Use<Cntr>, kCounterKinds> counters_;
  Side transmit_;
  Side receive_;
  Seats seats_;
};

}  // namespace tether
