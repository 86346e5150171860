// One reliable connected queue pair: its states, and the work requests that are on its send queue.
#pragma once

#include <boost/circular_buffer.hpp>

#include "base/pool.hpp"
#include "link/verbs/nic.hpp"

namespace tether {

class QueuePair : boost::noncopyable {
 public:
  // What a work request holds until it has completed.
  struct Work {
    std::optional<uint32_t> buffer = {};
    MutableBytes landing = {};  // where a read into that buffer belongs
    Registration registration = {};
    Callback<Status> on_done = {};
    Handle invalidated = 0;    // a window
    bool must_arrive = false;  // a piece of a frame
    bool is_signalled = false;
  };

  // A port that is up, and the address to use on it.
  struct Way {
    std::shared_ptr<Nic> nic;
    PortAddress port;
  };

  static Result<std::unique_ptr<QueuePair>> open(const Way& way, WorkCounts& counts);
  QueuePair(const Way& way, std::shared_ptr<Queues> queues, WorkCounts& counts, uint32_t first_packet)
      : nic_(way.nic),
        counts_(counts),
        queues_(std::move(queues)),
        port_(way.port),
        first_packet_(first_packet) {}
  ~QueuePair();

  Nic& nic() const { return *nic_; }
  const PortAddress& port() const { return port_; }
  // Those of its endpoint.
  WorkCounts& counts() const { return counts_; }
  Queues& queues() const { return *queues_; }
  uint32_t number() const { return address_.number; }
  const QueuePairAddress& address() const { return address_; }
  size_t largest_inline() const { return largest_inline_; }

  Status connect(const QueuePairAddress& peer);
  // Lets the peer use the keys that we give it.
  Status allow_remote_access();
  // From here on nothing more is sent or received, and what is posted completes in error.
  void halt();
  // The device is done with all memory when this returns.
  void destroy() { pair_.reset(); }

  bool has_room() const;
  // Only with room. A `work` that has a buffer takes the queues' next one.
  Status post(ibv_send_wr request, Work work);
  // After halt(): a request whose completion shows that all earlier ones are out. False if it has to wait.
  bool post_drain_marker();

  // Takes the oldest work, if it is `completion`'s or an earlier one. Without a completion, takes any.
  std::optional<Work> retire(const ibv_wc* completion);

  bool is_idle() const { return works_.empty(); }
  bool awaits_completion() const { return signalled_ > 0; }
  bool ends_unsignalled() const { return since_signalled_ > 0; }
  size_t works_that_must_arrive() const { return must_arrive_; }

 private:
  Status create();
  Status modify(ibv_qp_attr attributes, int mask) {
    return verbs_status(ibv_modify_qp(pair_.get(), &attributes, mask));
  }

  // After a failure, the worker goes on with others in their place.
  std::shared_ptr<Nic> nic_;
  WorkCounts& counts_;
  std::shared_ptr<Queues> queues_;
  PortAddress port_;
  uint32_t first_packet_;
  QueuePairAddress address_{};
  size_t largest_inline_ = 0;
  // Posting never allocates, so a link can send, probe and drain when there is no memory.
  boost::circular_buffer<Work> works_{queues_->sizing().send_queue()};
  uint64_t retired_ = 0;  // works are numbered from 1
  uint32_t signalled_ = 0;
  uint32_t since_signalled_ = 0;
  uint32_t must_arrive_ = 0;
  Ibv<ibv_qp> pair_;
};

}  // namespace tether
