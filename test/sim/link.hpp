// A link over a simulated wire, which keeps the contract in the most awkward ways that it allows.
//
// As TCP, it borrows bulk and moves it a few bytes at a time. As verbs, it also reads. As shared memory, it
// reads, and what it accepts is with the peer at once.
#pragma once

#include "test/sim/wire.hpp"

namespace tether::sim {

class FakeLink final : public Stream, private Lane, private EndUser {
 public:
  FakeLink(End& end, StreamSink& sink);
  ~FakeLink() override;

  using Stream::limits;
  std::byte* reserve(FrameKind kind, size_t head, size_t payload) override;
  Posted commit(Iov payload, Loan loan) override;
  bool has_room_for(size_t /*length*/) override { return !is_awkward(3); }
  void begin_checking() override;
  void recall(Loan loan) override;
  void close(Arrivals arrivals) override;

 private:
  // A frame that is accepted, and is not yet on the wire.
  struct Waiting {
    Packet packet;
    Bytes rest = {};  // of a bulk frame
    Loan loan = kNoLoan;
  };

  struct PendingRead {
    RemoteRead read;
    Time due;
  };

  bool is_shared_memory() const { return end_.kind == LinkKind::kShm; }
  bool is_awkward(size_t one_in) const;
  bool is_down();
  bool admits_frame();
  Posted send_frame(Iov payload);
  Posted send_bulk(Bytes payload, Loan loan);
  Posted send_last_frame();
  void end_loan(Waiting& waiting);
  bool beats_copies() const override { return !is_shared_memory() || is_awkward(4); }
  RemoteKey expose(Bytes memory, MemoryRegion* region) override;
  void revoke(const RemoteKey& key) override;
  void get(const RemoteRead& read, MemoryRegion* region) override;
  void serve() override;
  void flush();
  void deliver(const Packet& packet);
  void serve_reads();
  Status copy(const RemoteRead& read);
  void linger();
  void end(Status status);
  void report_end();

  End& end_;
  StreamSink& sink_;
  size_t most_waiting_;
  std::list<Waiting> waiting_;
  StagedHead head_;
  std::list<PendingRead> reads_;
  uint64_t keys_ = 0;
  bool owes_writable_ = false;
  bool is_down_ = false;
  bool is_closing_ = false;
  Time gives_up_at_ = kNever;  // on the last frame
  std::optional<Status> ending_;
};

}  // namespace tether::sim
