// A real engine on the fake network, and a peer of it that sends whatever a test says.
#pragma once

#include "proto/engine.hpp"
#include "test/fuzz/fake_network.hpp"

namespace tether {

// Endpoint `host` has that id, and two IPs.
Address forged_address(uint8_t host);

// An endpoint without its libfabric objects. It is host 100.
struct Subject {
  explicit Subject(const Params& params, bool admits_anyone = false, bool has_rdma = false);

  FakeTransport& transport(LinkKind kind) {
    return kind == LinkKind::kShm ? shm : kind == LinkKind::kTcp ? tcp : verbs;
  }
  std::vector<std::shared_ptr<Line>> living_lines();
  bool holds_nothing();

  EventLoop loop{Fd()};
  FakeTransport shm{loop, LinkKind::kShm};
  FakeTransport verbs{loop, LinkKind::kVerbs};
  FakeTransport tcp{loop, LinkKind::kTcp};
  AddressTable table;
  RegionTable regions{{}};
  CompletionQueue completions;
  RequestPools pools;
  Engine engine;
  AddressTable::Observer address_observer{Callback<fi_addr_t>::to<&Engine::forget>(&engine), {}};
};

// By default it is honest about all that lies below the frames: epochs, counts, CRCs and proofs.
class ForgedPeer {
 public:
  ForgedPeer(Subject& subject, uint8_t host) : subject_(subject), address_(forged_address(host)) {}

  const Address& address() const { return address_; }
  Line* line() const { return line_.get(); }
  FakeLink* link() const { return line_ ? line_->link : nullptr; }
  // As a new process at the same place.
  void restart();
  // The same peer, as the end of a rail beside its present link. It has no line yet. Its calls name that
  // number, and come to that exit of the subject.
  ForgedPeer rail(uint8_t number, uint32_t exit) const;
  bool is_rail() const { return rail_number_.has_value(); }

  // Each leaves the line that it had. With no dial to pick up, it keeps that and gives false.
  void call(LinkKind kind);
  bool pick_up(LinkKind kind);
  void use(std::shared_ptr<Line> line);
  // A request, or the answer to the one that it has heard.
  Hello hello(Verdict verdict) const;
  // With the proof for the latest challenge, if the subject has a key.
  WireHello encode(const Hello& hello) const;
  void say(const WireHello& wire);
  // Calls, and goes through the handshake. Gives the last verdict, if there is one.
  std::optional<Verdict> connect(LinkKind kind);

  // `frame` with a session header and a CRC, as far as the link has them.
  FrameCopy wrap(Bytes frame, uint8_t session_flags = 0);
  void deliver(Bytes wrapped) const;
  void send(Bytes header, Iov payload = {}) { deliver(wrap(flatten({header}, payload))); }
  // The frames that have come since the last call, unwrapped, and without bare acknowledgements.
  std::vector<FrameCopy> listen();

  uint16_t features = 0;
  uint16_t generation = 0;
  OpeningCredit credit{256, 128 << 10};
  uint64_t accepted = 0;  // logged frames
  std::optional<Hello> heard;

 private:
  void hear_hellos();

  Subject& subject_;
  Address address_;
  std::shared_ptr<Line> line_;
  std::optional<uint8_t> rail_number_;
  uint32_t exit_ = 0;
  Terms said_;
  uint32_t epoch_ = 0;
  bool has_header_ = false;
  bool has_crc_ = false;
};

}  // namespace tether
