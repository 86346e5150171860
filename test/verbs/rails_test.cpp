// Long transfers over two RDMA devices at once, while each in turn fails and returns.
#include <cinttypes>

#include "guest.hpp"
#include "test/api/harness/stream.hpp"

using namespace tether::test;

GUEST_SUITE(rails);

namespace {

constexpr Options kRailOptions{.caps = kAccessCaps, .mr_mode = FI_MR_ALLOCATED};

Endpoint endpoint_on(const char* devices) {
  const Variable chosen("FI_TETHER_DEVICE", devices);
  return Endpoint(kRailOptions);
}

fi_tether_rail rail_on(const Endpoint& endpoint, const std::string& device) {
  fi_tether_rail rails[4];
  const int count = tether_ops(endpoint.ep()).get_rails(endpoint.ep(), rails, std::size(rails));
  check(count >= 0 && count <= 4, "get_rails");
  for (const fi_tether_rail& rail : std::span(rails, static_cast<size_t>(count))) {
    if (rail.name == device + ":1") return rail;
  }
  return {};
}

}  // namespace

// Soft-RoCE's devices share the CPU, so the second gains nothing, and soon gets only its trials.
Test(rails, messages_writes_and_reads_are_read_over_both_devices_and_then_register_nothing) {
  constexpr size_t kSize = kRegisteredAtOnce;
  add_second_device();
  const Variable links("FI_TETHER_LINKS", "verbs,tcp");
  const auto until_both_carry = [](const Endpoint& fetcher, const char* what, auto&& transfer) {
    const uint64_t first = rail_on(fetcher, "rxe0").received;
    const uint64_t second = rail_on(fetcher, "rxe1").received;
    progress_until(
        [&] {
          transfer();
          return rail_on(fetcher, "rxe0").received > first && rail_on(fetcher, "rxe1").received > second;
        },
        what);
  };
  for (const uint64_t kind : {FI_WRITE, FI_READ}) {
    Pair pair(kRailOptions);
    const Region region(pair.receiver, kSize);
    const auto access = [&](uint64_t how, size_t size) {
      Access(pair.sender, pair.receiver, size, {region.range(0, size)}, {.kind = how, .seed = 3}).finish();
    };
    access(FI_WRITE, kLarge);  // which earns a key for direct access
    check_eq(rail_on(pair.receiver, "rxe1").opened, 0, "rails for a short write");
    write_pattern({region.bytes(), kSize}, 3);
    until_both_carry(kind == FI_READ ? pair.sender : pair.receiver, "striped accesses",
                     [&] { access(kind, kSize); });
    check_eq(rail_on(pair.sender, "rxe1").sent + rail_on(pair.receiver, "rxe1").sent, 0,
             "bytes copied on the rail");
    check_eq(live_statistics(pair.sender.ep(), FI_TETHER_LINK_TCP).frames, 0, "frames on TCP");
  }

  Pair pair;
  const Buffer source(kSize);
  const Buffer target(kSize);
  const auto send_again = [&] {
    Operation send;
    Operation receive;
    check_ok(try_receive(pair.receiver.ep(), target.iov(), {}, &receive), "posting the receive");
    check_ok(try_send(pair.sender.ep(), pair.sender.peer(pair.receiver), source.iov(), {}, &send),
             "posting the send");
    receive.wait();
    send.wait();
  };
  until_both_carry(pair.receiver, "the warm-up", send_again);
  const Meter sender(pair.sender);
  const Meter receiver(pair.receiver);
  until_both_carry(pair.receiver, "messages between the same buffers", send_again);
  check_eq(sender.of(&fi_tether_stats::registrations) + receiver.of(&fi_tether_stats::registrations), 0,
           "registrations");
}

// Packets within rxe0 pass no filter, so only the wired rail can be blackholed. It is the stream's in one
// round.
Test(rails, each_is_cut_or_blackholed_and_restored_under_traffic) {
  add_wired_devices();
  for (const bool is_stream_wired : {false, true}) {
    const Case round("the stream is on %s", is_stream_wired ? "rxe1" : "rxe0");
    Endpoint one = endpoint_on(is_stream_wired ? "rxe1,rxe0" : "rxe0,rxe1");
    Endpoint other = endpoint_on(is_stream_wired ? "rxe2,rxe0" : "rxe0,rxe2");
    Stream near(one, one.peer(other));
    Stream far(other, other.peer(one));
    Traffic traffic{&near, &far};
    const auto until_it_carries = [&](const char* device) {
      const uint64_t before = rail_on(one, device).received;
      traffic.run_until([&] { return rail_on(one, device).received > before + kMiB / 4; }, device);
    };
    const auto losses = [&] {
      return verbs_statistics(one).reconnects + rail_on(one, "rxe0").lost + rail_on(one, "rxe1").lost;
    };
    const auto survive = [&](const char* what, auto&& fail, auto&& restore) {
      const Case fault("%s", what);
      until_it_carries("rxe0");
      until_it_carries("rxe1");
      const uint64_t before = losses();
      fail();
      traffic.run_until([&] { return losses() > before; }, "the loss");
      traffic.advance(2);
      restore();
    };
    survive("the wire is blackholed", [] { filter_packets("udp dport 4791", "drop"); }, stop_filtering);
    survive("the wire is cut", [] { set_interface("d1", "down"); }, [] { set_interface("d1", "up"); });
    survive("d0 is cut", [] { set_interface("d0", "down"); }, [] { set_interface("d0", "up"); });
    until_it_carries("rxe0");
    until_it_carries("rxe1");
    traffic.finish();
    report("%s; %" PRIu64 " losses; striped bytes on rxe0 %" PRIu64 ", on rxe1 %" PRIu64,
           near.summary().c_str(), losses(), rail_on(one, "rxe0").received, rail_on(one, "rxe1").received);
  }
}
