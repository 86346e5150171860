// A real engine with a forged peer that is connected to it.
#pragma once

#include "test/fuzz/forged_peer.hpp"
#include "test/unit/support.hpp"

namespace tether {

// The peer is at index 0, and a region of 128 KiB has key 0.
struct Forgery {
  explicit Forgery(const Params& params = {}, LinkKind kind = LinkKind::kTcp)
      : subject(params, false, kind == LinkKind::kVerbs) {
    setenv("FI_LOG_LEVEL", "warn", 1);  // warnings then go to libfabric's log, which is not open
    subject.table.insert(peer.address());
    must(subject.regions.add({region, FI_REMOTE_READ | FI_REMOTE_WRITE}, 0));
    cr_assert(peer.connect(kind) == Verdict::kAccepted);
    peer.send(bytes_of(AnswerFrame{.type = FrameType::kAck, .accepted = 0}));
  }

  Peer& known() { return *subject.engine.peer_at(0); }
  Session& session() { return known().session(); }
  std::vector<Buffer> hear() {
    subject.loop.poll();
    return peer.listen();
  }
  bool is_connected() {
    subject.loop.poll();
    return session().state() == Session::State::kConnected;
  }
  bool is_cut_off() {
    subject.loop.poll();
    subject.loop.poll();
    return session().cause().error() == EPROTO && subject.holds_nothing();
  }

  // Has the engine post a request, and gives its frame.
  Buffer post(const MessageHeader& header, Bytes payload, std::span<const RemoteRange> ranges = {}) {
    hear();
    const iovec iov = iovec_of(payload);
    must(known().send_queue().enqueue({.header = header,
                                       .iov = {&iov, payload.empty() ? 0U : 1U},
                                       .length = payload.size(),
                                       .report = {this, FI_SEND, true},
                                       .ranges = ranges}));
    return hear().at(0);
  }

  Buffer region = Buffer(128 << 10);
  Subject subject;
  ForgedPeer peer{subject, 1};
};

// With `ranges` ranges of that length, at the start of region 0.
inline Buffer access_of(MessageHeader header, uint8_t ranges, uint64_t length, Bytes rest = {}) {
  header.range_count = ranges;
  const std::vector all(ranges, RemoteRange{0, length, 0});
  return flatten({bytes_of(header), std::as_bytes(std::span(all)), rest}, {});
}

// Gives the name of the engine's rendezvous.
inline Handle offer_of(Forgery& forgery, size_t length) {
  const Buffer frame = forgery.post({.type = FrameType::kEager}, noise(length));
  return Rts::decode(Bytes(frame).subspan(sizeof(MessageHeader))).value().transfer;
}

}  // namespace tether
