// The lane of a verbs link: windows onto our memory, and RDMA READs of the peer's.
#pragma once

#include "base/pool.hpp"
#include "link/lane.hpp"
#include "link/verbs/piece_writer.hpp"

namespace tether {

class VerbsLane final : public Lane, boost::noncopyable {
 public:
  VerbsLane(QueuePair& pair, PieceWriter& writer);
  ~VerbsLane() { pair_.nic().quota().exposures += static_cast<uint32_t>(exposures_.in_use()); }

  RemoteKey expose(Bytes memory, MemoryRegion* region) override;
  void revoke(const RemoteKey& key) override;
  void get(const RemoteRead& read, MemoryRegion* region) override;
  void stop_reading() override;

  // Posts the writer's backlog, and then the reads. True when nothing waits any longer.
  bool flush();
  // For work that has left the send queue.
  void on_retired(QueuePair::Work& work, Status status);
  // For a queue pair that has halted.
  void unbind_windows() { exposures_.for_each(std::mem_fn(&Window::unbind)); }
  void give_back_reads();

 private:
  struct QueuedRead {
    RemoteRead read;
    Registration registration;  // null for a short one, which goes through a buffer
  };

  void post(QueuedRead queued);
  void refuse(const RemoteRead& read, Status status);
  void report_refusals();

  QueuePair& pair_;
  PieceWriter& writer_;
  Pool<Window> exposures_;
  boost::container::deque<QueuedRead> reads_;
  boost::container::deque<std::pair<Callback<Status>, Status>> refusals_;
  Task report_refusals_{Callback<>::to<&VerbsLane::report_refusals>(this)};
};

}  // namespace tether
