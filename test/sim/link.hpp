// A link over a simulated wire, which keeps the contract in the most awkward ways that it allows.
//
// As TCP, it borrows bulk and moves it a few bytes at a time. As verbs, it also reads. As shared memory, it
// reads, and what it accepts is with the peer at once.
#pragma once

#include "test/sim/wire.hpp"

namespace tether::sim {

class FakeLink final : public Link, private EndUser {
 public:
  FakeLink(End& end, LinkSink& sink);
  ~FakeLink() override;

  Posted send(Bytes header, Iov payload) override;
  Posted send_ref(uint64_t label, Bytes payload, Token token) override;
  void recall() override;
  void sever() override;
  RemoteKey expose(Bytes memory, MemoryRegion* known) override;
  void revoke(const RemoteKey& key) override;
  Posted read(const RemoteRead& read, Token token) override;
  void close(Bytes last_frame) override;
  void abort() override { end(Status(FI_ECONNABORTED)); }

 private:
  // A frame that is accepted, and is not yet on the wire.
  struct Waiting {
    Packet packet;
    Bytes rest = {};  // of a bulk frame
    std::optional<Token> token = {};
  };

  struct PendingRead {
    RemoteRead read;
    Token token;
    Time due;
  };

  bool is_shared_memory() const { return end_.kind == LinkKind::kShm; }
  bool is_awkward(size_t one_in) const;
  bool is_down();
  Posted admit();
  void serve() override;
  void flush();
  void deliver(const Packet& packet);
  void serve_reads();
  Status copy(const RemoteRead& read);
  void linger();
  void end(Status status);
  void report_end();

  End& end_;
  LinkSink& sink_;
  size_t most_waiting_;
  std::list<Waiting> waiting_;
  std::vector<Token> returned_;
  std::list<PendingRead> reads_;
  uint64_t keys_ = 0;
  bool owes_writable_ = false;
  bool is_down_ = false;
  bool is_closing_ = false;
  Time gives_up_at_ = kNever;  // on the last frame
  std::optional<Status> ending_;
};

}  // namespace tether::sim
