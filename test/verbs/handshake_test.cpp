// The three carriers that connect a queue pair: datagrams, TCP and rdma_cm.
#include "guest.hpp"
#include "interposer.hpp"
#include "test/api/harness/connection.hpp"
#include "test/api/harness/party.hpp"

using namespace tether::test;

GUEST_SUITE(handshake);

namespace {

using Carrier = uint64_t fi_tether_stats::*;

constexpr Carrier kByTcp = &fi_tether_stats::by_tcp;
constexpr Carrier kByDatagram = &fi_tether_stats::by_datagram;
constexpr Carrier kByCm = &fi_tether_stats::by_cm;

// RoCE's UDP port, and the opcode of an unreliable SEND in the first byte after the UDP header.
const std::string kDatagrams = "udp dport 4791 @th,64,8 0x64";
// Every write to a socket ends with such a segment.
const std::string kTcpData = "tcp flags & psh == psh";
// Well past the 120 ms after which the TCP port is dialled.
constexpr double kLossSeconds = 0.6;

void check_carried(Carrier carrier, fid_ep* caller, fid_ep* callee, Where where = Where::current()) {
  for (fid_ep* endpoint : {caller, callee}) {
    const fi_tether_stats statistics = verbs_statistics(endpoint);
    check_eq(statistics.*carrier, 1, "queue pairs that the carrier connected", where);
    check_eq(statistics.by_tcp + statistics.by_datagram + statistics.by_cm, 1, "all queue pairs", where);
  }
}

// It has one IP, since a silent peer is invited once for each.
struct EndpointOn : Variable, Endpoint {
  explicit EndpointOn(const char* device)
      : Variable("FI_TETHER_DEVICE", device), Endpoint({.node = "127.0.0.1", .getinfo_flags = FI_SOURCE}) {}
};

std::string private_data(size_t size) {
  std::string data(size, '\0');
  write_pattern({reinterpret_cast<unsigned char*>(data.data()), size}, size);
  return data;
}

constexpr struct {
  const char* key;
  size_t size;
  bool fits_cm;
} kAnswers[] = {
    {nullptr, 0, true},  {nullptr, 64, true},  {nullptr, kMostData, false},
    {"sesame", 0, true}, {"sesame", 32, true}, {"sesame", kMostData, false},
};

// The caller's and the callee's. An empty one is none.
constexpr std::pair<const char*, const char*> kUnequalKeys[] = {
    {"barley", "sesame"}, {"", "sesame"}, {"sesame", ""}};

}  // namespace

Test(handshake, the_setting_and_the_address_choose_the_carrier) {
  constexpr struct {
    const char* setting;
    uint32_t format;
    Carrier carrier;
  } kCases[] = {
      {"auto", FI_FORMAT_UNSPEC, kByDatagram},
      {"auto", FI_SOCKADDR_IN, kByTcp},
      {"tcp", FI_FORMAT_UNSPEC, kByTcp},
      {"ud", FI_FORMAT_UNSPEC, kByDatagram},
  };
  for (const auto& [setting, format, carrier] : kCases) {
    const Case name("%s, address format %u", setting, format);
    const Variable handshake("FI_TETHER_HANDSHAKE", setting);
    // With one IP each, so that a slow answer brings no second invitation.
    Pair pair({.address_format = format, .node = "127.0.0.1", .getinfo_flags = FI_SOURCE});
    pair.transfer(kRegisteredAtOnce, kRegisteredAtOnce);
    check_carried(carrier, pair.sender.ep(), pair.receiver.ep());
    check(verbs_statistics(pair.receiver).reads > 0, "no RDMA READ ran");
  }
}

Test(handshake, with_ud_nothing_crosses_tcp_even_to_a_busy_peer) {
  use_manual_progress();
  filter_packets(kTcpData, "accept");
  // The second round shows that the filter sees a hello.
  for (const std::string setting : {"ud", "tcp"}) {
    const Variable handshake("FI_TETHER_HANDSHAKE", setting.c_str());
    const Variable links("FI_TETHER_LINKS", "verbs,tcp");
    {
      Pair pair;
      pair.receiver.pause();
      Send send(pair.sender, pair.receiver, kLarge);
      doze_for(setting == "ud" ? kLossSeconds : 0);
      pair.receiver.resume();
      Receive(pair.receiver, kLarge).expect(send);
    }
    check_eq(has_filter_matched(), setting == "tcp", "whether TCP carried anything");
  }
}

Test(handshake, lost_datagrams_only_delay_the_set_up) {
  constexpr struct {
    const char* setting;
    const char* deaf_interface;  // The caller is on d1.
  } kCases[] = {{"ud", "d2"}, {"ud", "d1"}, {"auto", "d2"}, {"auto", "d1"}};
  add_wired_devices();
  for (const auto& [setting, deaf_interface] : kCases) {
    const Case name("%s, with datagrams to %s lost", setting, deaf_interface);
    const Variable handshake("FI_TETHER_HANDSHAKE", setting);
    const bool is_forced = setting == std::string("ud");
    EndpointOn caller("rxe1");
    EndpointOn callee("rxe2");
    filter_packets(std::string("iifname ") + deaf_interface + " " + kDatagrams, "drop");
    const Receive receive(callee, kLarge);
    Send send(caller, callee, kLarge);
    if (is_forced) {
      doze_for(kLossSeconds);
      check(!send.done && !receive.done, "an operation ended while every datagram was lost");
    } else {
      receive.expect(send);
    }
    check(has_filter_matched(), "no datagram was lost");
    stop_filtering();
    receive.expect(send);
    check_eq(verbs_statistics(caller).*(is_forced ? kByDatagram : kByTcp), 1, "queue pairs of the carrier");
    check_eq(verbs_statistics(callee).reconnects, 0, "reconnects");
  }
}

// The caller makes its own queue pair before it invites, which is the only one that there may be.
Test(handshake, a_wrong_key_gets_no_queue_pair_by_any_carrier) {
  constexpr struct {
    const char* name;
    const char* handshake;
    const char* links;
    bool has_named_port;
  } kCarriers[] = {{"a named port", "auto", "verbs,tcp", true},
                   {"TCP", "tcp", "verbs", false},
                   {"a datagram", "ud", "verbs", false}};
  for (const auto& carrier : kCarriers) {
    for (const auto& [callers_key, callees_key] : kUnequalKeys) {
      const Case name("%s, key '%s' to key '%s'", carrier.name, callers_key, callees_key);
      const Variable handshake("FI_TETHER_HANDSHAKE", carrier.handshake);
      const Variable links("FI_TETHER_LINKS", carrier.links);
      const Options options{.address_format = carrier.has_named_port ? FI_SOCKADDR_IN : FI_FORMAT_UNSPEC,
                            .node = "127.0.0.1",
                            .getinfo_flags = FI_SOURCE};
      const Variable first_key("FI_TETHER_AUTH_KEY", callees_key);
      Endpoint callee(options);
      const Variable second_key("FI_TETHER_AUTH_KEY", callers_key);
      Endpoint caller(options);
      StderrCapture capture;
      const size_t made_before = calls_of("ibv_create_qp");
      Send(caller, callee, kSmall).wait(FI_EPERM);
      const size_t made = calls_of("ibv_create_qp") - made_before;
      const std::string log = capture.finish();
      const fi_tether_stats statistics = verbs_statistics(callee);
      check_eq(statistics.by_tcp + statistics.by_datagram, 0, "queue pairs that the callee connected");
      check_eq(made, 1, "queue pairs that were made");
      check_eq(lines_with(log, "refused a caller"), 1, "the callee's warnings");
    }
  }
}

Test(handshake, a_wrong_key_does_not_reach_rdma_cm) {
  for (const auto& [callers_key, callees_key] : kUnequalKeys) {
    const Case name("key '%s' to key '%s'", callers_key, callees_key);
    Party callee(FI_EP_MSG, {callees_key});
    const Address address = callee.listen();
    const size_t before = calls_of("rdma_create_id");
    check_eq(Party(FI_EP_MSG, {callers_key}).call(callee, address), FI_EPERM, "the call's error");
    check_eq(calls_of("rdma_create_id") - before, 0, "identifiers of rdma_cm that were made");
    check_eq(lines_with(callee.log(), "refused a caller"), 1, "the callee's warnings");
    check_ok(-Party(FI_EP_MSG, {callees_key}).call(callee, address), "a rightful call");
    check(calls_of("rdma_create_id") > before, "the rightful call did not use rdma_cm");
  }
}

Test(handshake, the_right_key_connects_by_datagram_and_by_tcp) {
  const Variable key("FI_TETHER_AUTH_KEY", "sesame");
  for (const auto& [setting, carrier] : {std::pair("ud", kByDatagram), {"tcp", kByTcp}}) {
    const Case name("%s", setting);
    const Variable handshake("FI_TETHER_HANDSHAKE", setting);
    Pair pair({.node = "127.0.0.1", .getinfo_flags = FI_SOURCE});
    pair.transfer(kSmall, kSmall);
    check_carried(carrier, pair.sender.ep(), pair.receiver.ep());
  }
}

Test(handshake, rdma_cm_carries_an_acceptance_that_fits) {
  for (const auto& [key, size, fits_cm] : kAnswers) {
    const Case name("%s key, %zu bytes", key != nullptr ? "a" : "no", size);
    const Variable variable("FI_TETHER_AUTH_KEY", key);
    Side server;
    Side client;
    client.connect(server.listen(), private_data(kMostData));
    server.accept(client, private_data(kMostData), private_data(size));
    check(client.expect(server, FI_CONNECTED).data == private_data(size), "the answer's data is wrong");
    pass_message(client, server, kRegisteredAtOnce);
    check_carried(fits_cm ? kByCm : kByTcp, client.ep.get(), server.ep.get());
    check(verbs_statistics(server.ep.get()).reads > 0, "no RDMA READ ran");
  }
}

Test(handshake, a_rejection_is_the_same_error_with_its_data_by_either_carrier) {
  for (const auto& [key, size, fits_cm] : kAnswers) {
    const Case name("%s key, %zu bytes", key != nullptr ? "a" : "no", size);
    const Variable variable("FI_TETHER_AUTH_KEY", key);
    Side server;
    Side client;
    const Address address = server.listen();
    const std::string reason = private_data(size);
    const size_t rejections = calls_of("rdma_reject");
    client.connect(address);
    const Event request = server.expect(client, FI_CONNREQ);
    check_ok(fi_reject(server.listener.get(), request.info->handle, reason.data(), size), "fi_reject");
    check(client.expect(server, 0, FI_ECONNREFUSED).data == reason, "the rejection's data is wrong");
    check_eq(calls_of("rdma_reject") - rejections, fits_cm, "rejections that rdma_cm carried");
    establish(client, server, address);
    check_carried(kByCm, client.ep.get(), server.ep.get());
  }
}
