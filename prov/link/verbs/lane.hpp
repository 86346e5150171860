// The lane of a verbs link: windows onto our memory, and RDMA READs and WRITEs of the peer's.
#pragma once

#include "link/lane.hpp"
#include "link/verbs/piece_writer.hpp"

namespace tether {

// Up to here, pieces that are sent at once beat the round trips of a rendezvous.
inline constexpr size_t kLargestStreamedOnVerbs = 32 << 10;

class VerbsLane final : public Lane, private DirectLane, boost::noncopyable {
 public:
  VerbsLane(QueuePair& pair, PieceWriter& writer);

  DirectLane* direct() override { return this; }
  RemoteKey expose(Bytes memory, MemoryRegion* region) override;
  void revoke(const RemoteKey& key) override { writer_.windows().close(key.words[1]); }
  void retire(const RemoteKey& key) override { writer_.retire_window(key.words[1]); }
  void get(const RemoteRead& read, MemoryRegion* region) override;
  void stop_reading() override;

  // Posts what waits, as far as there is room.
  void flush();
  // For work that has left the send queue.
  void on_retired(QueuePair::Work& work, Status status);
  // For a queue pair that has halted.
  void give_back_all();

 private:
  // A read or a write. It is one work request if its memory is registered, and otherwise one for each buffer.
  struct Access {
    ibv_wr_opcode opcode;
    MutableBytes memory;
    uint64_t address;
    RemoteKey key;
    Callback<Status> on_done;
    Registration registration = {};
    size_t posted = 0;
    bool is_with_device = false;  // its memory is
  };

  std::optional<Segment> grant(MemoryRegion& region, uint64_t access) override;
  void put(const RemoteWrite& write, MemoryRegion* region) override;
  void add(Access access, MemoryRegion* region, Bytes buffer = {});
  bool post_next_part(Access& access);
  void post_flush(const Access& write);
  void give_back_stopped();

  QueuePair& pair_;
  PieceWriter& writer_;
  boost::container::deque<Access> waiting_;
  Task give_back_stopped_{Callback<>::to<&VerbsLane::give_back_stopped>(this)};
};

}  // namespace tether
