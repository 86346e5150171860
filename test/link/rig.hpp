// Links on loopback, whose sinks hold every upcall to the contracts in link/stream.hpp and link/lane.hpp.
#pragma once

#include <deque>
#include <list>
#include <map>

#include "session/network.hpp"
#include "test/environment.hpp"
#include "test/unit/support.hpp"

namespace tether {

using test::unless_emulated;

// Names one of an End's reads.
using Token = uint64_t;

inline RemoteRead read_of(Bytes source, const RemoteKey& key, MutableBytes target) {
  RemoteRead read{};
  read.target = target;
  read.address = address_of(source.data());
  read.key = key;
  return read;
}

class Host;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final

// One end of a link. What it sends, its peer expects: any other arrival fails the test.
// Sent bytes must stay in place until they have arrived.
class End final : public StreamSink, public CarrierSink {
 public:
  // A bulk frame with this label is dropped by its receiver.
  static constexpr uint64_t kUnwanted = UINT64_MAX;

  explicit End(Host& host) : host_(host) {}

  void shake_hands(std::unique_ptr<Carrier> carrier);

  Posted send(Bytes frame, FrameKind kind = FrameKind::kLasting);
  // It lends the payload as kLoan.
  static constexpr Loan kLoan = 7;
  Posted send_bulk(uint64_t label, Bytes payload);
  // Sends frames of `length` until one is refused, and gives how many were not.
  size_t fill(size_t length);
  // Gives the token under which the outcome appears in `reads`.
  Token read(RemoteRead read);
  void close(Bytes last_frame);

  // For a frame that is sent behind the peer's back.
  void expect(Bytes frame, std::optional<uint64_t> label = {}) { expected_.push_back({label, frame}); }
  bool has_everything() const { return expected_.empty(); }
  Lane& lane() const { return *link->lane(); }

  std::unique_ptr<Stream> link;  // destroyed in on_closed()
  End* peer = this;
  std::function<void()> after_frame;
  size_t frames = 0;
  size_t writables = 0;
  std::map<Token, Status> reads;
  std::optional<Status> closed;

 private:
  struct Expected {
    std::optional<uint64_t> label;
    Bytes bytes;
  };

  struct PostedRead {
    void on_done(Status status);

    End& end;
    Token token;
  };

  void on_open() override;
  void on_hello(const WireHello& hello) override;
  void on_broken(Status status) override { must(status); }

  void on_frame(Bytes frame) override;
  std::byte* place(uint64_t label, size_t length) override;
  void on_placed(uint64_t label, size_t length) override;
  void on_damaged(uint64_t label) override;
  void on_writable() override;
  bool is_awaited() override { return true; }
  void on_closed(const StreamEnd& end) override;
  void check_upcall() const;
  void take_invitation(const Hello& hello);

  Host& host_;
  std::unique_ptr<Carrier> carrier_;
  bool said_hello_ = false;
  std::deque<Expected> expected_;
  Buffer landing_;
  size_t offered_ = 0;  // by the last place(), at the end of `landing_`
  std::deque<PostedRead> posted_reads_;
};

// What an endpoint has below its sessions.
class Host final : public ListenerSink {
 public:
  explicit Host(LinkKind kind);

  EventLoop& loop() { return *loop_; }
  Transport& transport() { return *network_->transports()[kind_]; }
  Location location() const { return {loopback(), network_->address().port}; }
  std::list<End>& ends() { return ends_; }

  void poll();
  bool is_polling() const { return polling_; }

  bool stalled = false;  // the rig does not poll it

 private:
  void on_call(std::unique_ptr<Carrier> carrier) override;

  LinkKind kind_;
  bool polling_ = false;
  DeviceTable devices_;
  std::unique_ptr<EventLoop> loop_;
  SharedLinks links_{*loop_};
  std::unique_ptr<Network> network_;
  std::list<End> ends_;
};

// Two hosts with a link between them, and any more that a test adds.
class Rig {
 public:
  explicit Rig(LinkKind kind);

  Host& add_host() { return hosts_.emplace_back(kind_); }
  // Gives the caller's end.
  End& connect(Host& caller, Host& callee);

  void poll_until(const std::function<bool()>& done,
                  std::source_location caller = std::source_location::current());
  // Polls for long enough that anything which is on its way arrives.
  void settle();

  // These wait for on_writable() after each refusal.
  void send(End& from, Bytes frame, FrameKind kind = FrameKind::kLasting);
  void send_bulk(End& from, uint64_t label, Bytes payload);

 private:
  void poll();
  void insist(End& from, const std::function<Posted()>& post);

  LinkKind kind_;
  std::list<Host> hosts_;

 public:
  Host& near_host;
  Host& far_host;
  End& near;
  End& far;
};

}  // namespace tether
