// A network with no I/O, whose other end is in a test's hands. Its links keep the contracts in prov/link.
#pragma once

#include <deque>
#include <map>

#include "link/transport.hpp"
#include "worker/event_loop.hpp"

namespace tether {

using FrameCopy = std::vector<std::byte>;

// Every byte of data that the other end supplies.
inline constexpr std::byte kForgedByte{0x5a};

// Of the subject, on each kind of link but shared memory.
inline constexpr uint32_t kFakeExits = 3;

class FakeLink;

// One connection, as its other end sees it. What makes an upcall counts as part of the next poll.
struct Line {
  explicit Line(LinkKind its_kind, const Ip& its_ip) : kind(its_kind), ip(its_ip) {}

  // Each does nothing unless the endpoint is waiting for it.
  void open();
  void say(const WireHello& hello);
  void hang_up(Status cause);
  bool is_alive() const { return carriers > 0 || link != nullptr; }

  LinkKind kind;
  Ip ip;
  uint32_t exit = 0;  // the subject's
  bool is_connecting = false;
  bool is_dialled_for_rail = false;
  int carriers = 0;
  CarrierSink* listener = nullptr;
  FakeLink* link = nullptr;
  std::deque<WireHello> hellos;  // that the endpoint has sent
  std::deque<FrameCopy> frames;  // the same
  size_t bulk_frames = 0;
};

// It touches all memory that it may still use whenever it can, so that a sanitizer sees an early release.
class FakeLink final : public Stream, private Lane {
 public:
  FakeLink(EventLoop& loop, std::shared_ptr<Line> line, StreamSink& sink);
  ~FakeLink() override { line_->link = nullptr; }

  using Stream::limits;
  std::byte* reserve(FrameKind kind, size_t head, size_t payload) override;
  Posted commit(Iov payload, Loan loan) override;
  void begin_checking() override { Stream::limits_.is_checked = true; }
  void recall(Loan loan) override {
    if (loan == loan_) borrowed_ = {};
  }
  void close(Arrivals /*arrivals*/) override { end(Status(FI_ECONNABORTED)); }

  // The other end's doings.
  void deliver(Bytes frame);
  void deliver_bulk(uint64_t label, size_t length, bool is_damaged = false);
  // A full link refuses everything. One that borrows is full from its next bulk frame on.
  void fill() { room_ = 0; }
  void borrow() { borrows_ = true; }
  void drain(size_t frames = SIZE_MAX);  // the room that it then has
  // Ends the oldest read, and gives false if there is none. With EPERM the link loses its reads.
  bool finish_read(Status status);
  void end(Status status);
  bool is_closing() const { return is_closing_; }
  void touch_memory() const;

 private:
  bool beats_copies() const override { return false; }
  RemoteKey expose(Bytes memory, MemoryRegion* region) override;
  void revoke(const RemoteKey& key) override { exposed_.erase(key.words[0]); }
  void get(const RemoteRead& read, MemoryRegion* /*region*/) override { reads_.push_back(read); }
  Posted send_bulk(Bytes payload, Loan loan);
  void complete_read(Status status);
  void report_end();

  EventLoop& loop_;
  std::shared_ptr<Line> line_;
  StreamSink& sink_;
  size_t room_ = SIZE_MAX;
  bool borrows_ = false;
  bool owes_writable_ = false;
  bool is_closing_ = false;
  std::optional<Status> end_;
  Bytes borrowed_;
  Loan loan_ = kNoLoan;
  StagedHead head_;
  std::map<uint64_t, Bytes> exposed_;
  uint64_t last_key_ = 0;
  std::deque<RemoteRead> reads_;
  Task report_end_{Callback<>::to<&FakeLink::report_end>(this)};
};

class FakeTransport final : public Transport {
 public:
  FakeTransport(EventLoop& loop, LinkKind kind) : loop_(loop), kind_(kind) {}

  Result<std::unique_ptr<Carrier>> dial(const Destination& location) override;
  Result<std::unique_ptr<Carrier>> adopt(Carrier& call) override;
  std::vector<Exit> exits() override;
  Result<std::unique_ptr<Stream>> link_to_self(StreamSink& /*sink*/) override { return Status(FI_ENOSYS); }

  std::shared_ptr<Line> make_line(const Ip& ip);
  std::unique_ptr<Carrier> carrier_for(std::shared_ptr<Line> line);
  // The oldest dial that nobody has picked up, if any.
  std::shared_ptr<Line> waiting_dial(bool for_rail = false) const;
  // A copy, since using one may add others.
  std::vector<std::shared_ptr<Line>> living_lines();

  Status dial_outcome;

 private:
  EventLoop& loop_;
  LinkKind kind_;
  std::vector<std::shared_ptr<Line>> lines_;
};

}  // namespace tether
