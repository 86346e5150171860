// One reliable connected queue pair: its states, and the work requests that are on its send queue.
#pragma once

#include <boost/circular_buffer.hpp>

#include "link/verbs/nic.hpp"

namespace tether {

class QueuePair : boost::noncopyable {
 public:
  // What a work request holds until it has completed.
  struct Work {
    struct Read {
      Callback<Status> on_done;
      MutableBytes target;
      Registration registration;  // null if it lands in `buffer`
    };

    std::optional<uint32_t> buffer = {};
    std::optional<Read> read = {};
    bool must_arrive = false;  // a piece of a frame
    bool is_signalled = false;
  };

  static Result<std::unique_ptr<QueuePair>> open(Nic& nic, const PortAddress& port, WorkCounts& counts);
  QueuePair(Nic& nic, Queues& queues, const PortAddress& port, WorkCounts& counts, uint32_t first_packet)
      : nic_(nic), counts_(counts), queues_(queues), port_(port), first_packet_(first_packet) {}
  ~QueuePair();

  Nic& nic() const { return nic_; }
  // Those of its endpoint.
  WorkCounts& counts() const { return counts_; }
  Queues& queues() const { return queues_; }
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
  size_t works_that_must_arrive() const { return must_arrive_; }

 private:
  Status create();
  Status modify(ibv_qp_attr attributes, int mask) {
    return verbs_status(ibv_modify_qp(pair_.get(), &attributes, mask));
  }

  Nic& nic_;
  WorkCounts& counts_;
  Queues& queues_;
  PortAddress port_;
  uint32_t first_packet_;
  QueuePairAddress address_{};
  size_t largest_inline_ = 0;
  // Posting never allocates, so a link can send, probe and drain when there is no memory.
  boost::circular_buffer<Work> works_{queues_.sizing().send_queue()};
  uint64_t retired_ = 0;  // works are numbered from 1
  uint32_t signalled_ = 0;
  uint32_t since_signalled_ = 0;
  uint32_t must_arrive_ = 0;
  Ibv<ibv_qp> pair_;
};

}  // namespace tether
