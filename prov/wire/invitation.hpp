// How two endpoints come by a connected pair of queue pairs: the data of a hello with Verdict::kInvitation.
#pragma once

#include "wire/hello.hpp"

namespace tether {

using Gid = std::array<std::byte, 16>;

struct QueuePairAddress {
  Gid gid;
  uint32_t number;
  uint32_t first_packet;  // its sequence number
  uint16_t lid;
  uint8_t mtu;          // 1 for 256 bytes, up to 5 for 4096
  uint8_t read_depth;   // the RDMA reads that it serves at a time
  uint8_t is_ethernet;  // RoCE; else InfiniBand
  std::array<uint8_t, 3> reserved;
};

// The dialler invites, and the answer is another invitation with the same ticket.
struct Invitation {
  static std::optional<Invitation> in(const Hello& hello) {
    Bytes data(hello.data.data(), hello.data.size());
    return hello.verdict == Verdict::kInvitation ? take<Invitation>(data) : std::nullopt;
  }

  Hello as_hello(Purpose purpose, EndpointId callee) const {
    const Bytes bytes = bytes_of(*this);
    return {.verdict = Verdict::kInvitation,
            .purpose = purpose,
            .callee = callee,
            .data = {bytes.begin(), bytes.end()}};
  }

  // With a key, an invitation proves it unasked, so that no queue pair is connected to a stranger. The proof
  // is for a nonce of zeros. The hellos that follow on the queue pair are challenged like any others.
  static WireHello encode_with_proof(Hello hello, const Key& key) {
    if (key) hello.terms.features |= Terms::kKeyed;
    return hello.encode(key);
  }

  // Whether the sender of `wire` has proven `key`, or neither side has one.
  static bool is_keyed_alike(const WireHello& wire, const Key& key) {
    return key ? wire.is_proven(key, {}) : !wire.terms.has(Terms::kKeyed);
  }

  uint64_t ticket;
  QueuePairAddress queue_pair;
  // In the first answer for a connection: where rdma_cm listens. Port 0 if it does not.
  Gid cm_ip = {};
  uint16_t cm_port = 0;
  uint8_t is_answer = 0;
  uint8_t choice = 0;  // among the listener's ports that suit the dialler's equally well
  std::array<uint8_t, 4> reserved = {};
};
static_assert(sizeof(QueuePairAddress) == 32 && sizeof(Invitation) == 64 && FixedLayout<Invitation>);

}  // namespace tether
