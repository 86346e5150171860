// The queues, counters and addresses that are bound to an endpoint, and the worker that they lead it to.
#pragma once

#include "api/av.hpp"
#include "api/cntr.hpp"
#include "api/cq.hpp"
#include "api/eq.hpp"

namespace tether {

// The domain's lock guards it until join().
class Bindings {
 public:
  explicit Bindings(Domain& domain) : domain_(domain) {}

  int bind(::fid* other, uint64_t flags);
  // Says what an endpoint with these capabilities still lacks, or 0. It may take the domain's event queue.
  int complete(uint64_t caps, bool is_connection);
  // From here on its queues and counters poll the worker that this gives. If it fails, it has no effect.
  Result<WorkerResources*> join(bool is_connection, ProgressMode mode);

  Av* av() const { return av_.get(); }
  Eq* eq() const { return eq_.get(); }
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
  int bind_counter(Cntr& counter, uint64_t flags);
  int bind_eq(Eq& eq);
  Result<std::shared_ptr<Worker>> choose_worker();

  Domain& domain_;
  Use<Av> av_;
  Use<Eq> eq_;
  std::array<Use<Cntr>, kCounterKinds> counters_;
  Side transmit_;
  Side receive_;
  Seats seats_;
};

}  // namespace tether
