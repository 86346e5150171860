// The integrity checks, against a relay that flips bits between two endpoints.
#include <rdma/fi_atomic.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <thread>

#include "harness/extension.hpp"
#include "harness/relay.hpp"
#include "harness/stream.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(integrity);

namespace {

Endpoint relayed_endpoint(Toward side, bool has_integrity) {
  const Variable integrity("FI_TETHER_INTEGRITY", has_integrity ? nullptr : "0");
  const std::string port = std::to_string(kEndpointPorts[side]);
  return Endpoint(
      {.caps = kAccessCaps, .node = "127.0.0.1", .service = port.c_str(), .getinfo_flags = FI_SOURCE});
}

enum class Carriage { kMessage, kWrite, kRead, kSwap };

struct Cargo {
  const char* name;
  Carriage carriage;
  size_t size;
  Toward side;  // Where the payload is going.
};

constexpr Cargo kCargoes[] = {
    {"an eager message", Carriage::kMessage, 4096, kTarget},
    {"a long eager message", Carriage::kMessage, 50'000, kTarget},
    {"a streamed message", Carriage::kMessage, kMiddling, kTarget},
    {"a rendezvous", Carriage::kMessage, kLarge, kTarget},
    {"a small write", Carriage::kWrite, 4096, kTarget},
    {"a bulk write", Carriage::kWrite, kLarge, kTarget},
    {"a small read", Carriage::kRead, 4096, kInitiator},
    {"a bulk read", Carriage::kRead, kLarge, kInitiator},
    {"an atomic's operands", Carriage::kSwap, 4096, kTarget},
    {"an atomic's results", Carriage::kSwap, 4096, kInitiator},
};

struct RelayedPair {
  RelayedPair(bool initiator_checks, bool target_checks)
      : initiator(relayed_endpoint(kInitiator, initiator_checks)),
        target(relayed_endpoint(kTarget, target_checks)) {}

  void settle() {
    flush(initiator, target);
    flush(target, initiator);
  }

  // Moves the cargo with one bit flipped, and says whether every buffer is right once it has completed.
  bool arrives_intact(const Cargo& cargo, Toward side, int64_t offset) {
    const Case name("%s, byte %" PRId64 " toward side %d", cargo.name, offset, side);
    settle();
    relay.flip(side, offset);
    const bool is_intact = carry(cargo);
    relay.flip(side, kNever);
    return is_intact;
  }

  bool carry(const Cargo& cargo) {
    const size_t size = cargo.size;
    Region remote(target, size);
    Buffer local(size);
    Buffer fetched(size);
    Buffer original(size);
    local.fill(1);
    remote.buffer.fill(2);
    original.fill(2);
    const auto same = [size](const Buffer& a, const Buffer& b) {
      return std::memcmp(a.data(), b.data(), size) == 0;
    };
    fid_ep* const ep = initiator.ep();
    const fi_addr_t to = initiator.peer(target);
    Operation operation;
    switch (cargo.carriage) {
      case Carriage::kMessage: {
        const Receive receive(target, size);
        Send(initiator, to, size, {.seed = 1}).finish();
        return receive.wait().len == size && same(receive.buffer(), local);
      }
      case Carriage::kWrite:
        post([&] { return fi_write(ep, local.data(), size, nullptr, to, 0, kRegionKey, &operation); });
        break;
      case Carriage::kRead:
        post([&] { return fi_read(ep, local.data(), size, nullptr, to, 0, kRegionKey, &operation); });
        break;
      case Carriage::kSwap:
        post([&] {
          return fi_fetch_atomic(ep, local.data(), size / 8, nullptr, fetched.data(), nullptr, to, 0,
                                 kRegionKey, FI_UINT64, FI_ATOMIC_WRITE, &operation);
        });
    }
    operation.wait();
    return same(local, remote.buffer) && (cargo.carriage != Carriage::kSwap || same(fetched, original));
  }

  [[nodiscard]] uint64_t mismatches() const {
    return live_statistics(initiator.ep()).mismatches + live_statistics(target.ep()).mismatches;
  }

  void report(const char* name) const {
    std::printf("%s: %" PRIu64 " flips, %" PRIu64 " mismatches, %" PRIu64 " reconnects\n", name,
                relay.flips(), mismatches(), live_statistics(initiator.ep()).reconnects);
    std::fflush(stdout);
    check(relay.connections() > live_statistics(initiator.ep()).reconnects, "a link bypassed the relay");
  }

  Relay relay;
  Endpoint initiator;
  Endpoint target;
};

void flip_each_payload(bool initiator_checks, bool target_checks) {
  const Case name("integrity %d at the initiator, %d at the target", initiator_checks, target_checks);
  const bool is_checked = initiator_checks || target_checks;
  RelayedPair pair(initiator_checks, target_checks);
  StderrCapture capture;
  for (const Cargo& cargo : kCargoes) {
    const Case inner("%s", cargo.name);
    const uint64_t before = pair.mismatches();
    const auto middle = static_cast<int64_t>(cargo.size / 2);
    check_eq(pair.arrives_intact(cargo, cargo.side, middle), is_checked, "whether the buffer is right");
    check_eq(pair.mismatches() > before, is_checked, "whether a mismatch was counted");
  }
  check_eq(pair.relay.flips(), std::size(kCargoes), "flips");
  const std::string said = capture.finish();
  is_checked ? check_contains(said, " event=damage peer=127.0.0.1:") : check_text(said, "");
}

// Lengths, types, keys and acknowledgements all lie in the first bytes of an exchange.
void flip_each_header() {
  RelayedPair pair(true, true);
  int64_t start = 0;
  for (const Cargo& cargo : kCargoes) {
    for (const Toward side : {kInitiator, kTarget}) {
      for (int64_t offset = start++ % 5; offset < 128; offset += 5) {
        if (!pair.arrives_intact(cargo, side, offset)) fail(cargo.name + std::string(" was damaged"));
      }
    }
  }
  pair.report("headers");
  check(pair.mismatches() > 0, "no mismatch was counted");
}

// A wrong count would lose or repeat frames, and a wrong id would pass for a restarted peer.
void flip_each_hello() {
  constexpr int64_t kPastTheHello = 450;
  RelayedPair pair(true, true);
  for (const Toward side : {kInitiator, kTarget}) {
    for (int64_t offset = 0; offset < kPastTheHello; offset += offset < 128 ? 3 : 29) {
      const Case name("byte %" PRId64 " toward side %d", offset, side);
      pair.settle();
      cut_link(pair.initiator.ep(), pair.initiator.peer(pair.target));
      pair.relay.flip(side, offset);
      check(pair.carry(kCargoes[0]), "a message was damaged");
    }
  }
  pair.report("hellos");
  check(pair.relay.flips() >= 100, "too few bits were flipped");
}

void flip_a_stream() {
  RelayedPair pair(true, true);
  Stream near(pair.initiator, pair.initiator.peer(pair.target));
  Stream far(pair.target, pair.target.peer(pair.initiator));
  Traffic traffic{&near, &far};
  for (const Toward side : {kInitiator, kTarget}) pair.relay.flip(side, 0, 700'001);
  traffic.run_until([&] { return pair.mismatches() >= 100; }, "100 mismatches");
  traffic.advance(3);
  traffic.finish();
  for (const Toward side : {kInitiator, kTarget}) pair.relay.flip(side, kNever);
  pair.report("stream");
}

void through_the_relay(Body body) {
  static Body relayed;
  relayed = body;
  in_network_with(kRedirection, [](const Channel&) {
    check(redirect_to_the_relay(), "cannot redirect connections");
    run_in({kTcp}, relayed);
  });
}

}  // namespace

Test(integrity, with_0_on_both_sides_a_flipped_bit_reaches_every_kind_of_buffer) {
  through_the_relay([] { flip_each_payload(false, false); });
}

Test(integrity, the_default_on_either_side_keeps_a_flipped_bit_out_of_every_kind_of_buffer) {
  through_the_relay([] {
    flip_each_payload(true, true);
    flip_each_payload(true, false);
    flip_each_payload(false, true);
  });
}

Test(integrity, a_bit_flipped_in_any_header_does_no_harm) { through_the_relay(flip_each_header); }

Test(integrity, a_bit_flipped_in_a_hello_does_no_harm) { through_the_relay(flip_each_hello); }

Test(integrity, a_stream_survives_100_flipped_bits) { through_the_relay(flip_a_stream); }

Test(integrity, a_read_of_memory_that_keeps_changing_succeeds) {
  const Variable integrity("FI_TETHER_INTEGRITY", "1");
  const Variable retransmits("FI_TETHER_MAX_RETRANSMITS", "0");
  on_each_link([] {
    Pair pair({.caps = kAccessCaps});
    Region region(pair.receiver, kMiB);
    Buffer copy(kMiB);
    const std::jthread writer([&](const std::stop_token& stop) {
      for (int value = 0; !stop.stop_requested(); ++value) std::memset(region.bytes(), value, kMiB);
    });
    // On TCP it goes on until a check has failed, which takes a change in mid-send.
    const bool must_differ = configuration().link == kTcp;
    for (int round = 0; round < 10 || (must_differ && live_statistics(pair.sender.ep()).mismatches == 0);
         ++round) {
      for (const size_t size : {4 * kKiB, 60 * kKiB, kMiB}) {
        Operation read;
        post([&] {
          return fi_read(pair.sender.ep(), copy.data(), size, nullptr, pair.sender.peer(pair.receiver), 0,
                         kRegionKey, &read);
        });
        read.wait();
      }
    }
    check_eq(live_statistics(pair.sender.ep()).reconnects, 0, "reconnects");
  });
}

Test(integrity, an_undisturbed_stream_has_no_mismatch) {
  const Variable integrity("FI_TETHER_INTEGRITY", "1");
  in_each_bulk_mode([] {
    Pair pair({.caps = kAccessCaps});
    Stream near(pair.sender, pair.sender.peer(pair.receiver));
    Stream far(pair.receiver, pair.receiver.peer(pair.sender));
    Traffic traffic{&near, &far};
    traffic.advance(23);
    traffic.finish();
    for (const Stream* stream : {&near, &far}) {
      const fi_tether_stats statistics = live_statistics(stream->ep());
      check_eq(statistics.mismatches + statistics.retransmits + statistics.reconnects, 0, "mishaps");
    }
  });
}
