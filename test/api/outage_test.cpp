// Outages: what survives them, when Tether gives up, and what it then says.
#include <netinet/in.h>

#include <cstring>

#include "harness/connection.hpp"
#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(outage);

namespace {

// One rule for the packets that arrive, for as long as it lives.
struct FirewallRule {
  explicit FirewallRule(const std::string& rule) {
    run_shell(
        "nft 'add table inet firewall; add chain inet firewall arrivals { type filter hook input priority 0; "
        "}; add rule inet firewall arrivals " +
        rule + "'");
  }
  ~FirewallRule() { run_shell("nft delete table inet firewall"); }
  FirewallRule(const FirewallRule&) = delete;
  FirewallRule& operator=(const FirewallRule&) = delete;
};

constexpr Need kRejectingFilter{
    "nft, and a kernel that can reject packets", [] {
      return shell_succeeds(
          "nft 'add table inet probe; add chain inet probe c; add rule inet probe c reject'");
    }};

void on_tcp_with(const Need& need, Body body) {
  static Body filtered;
  filtered = body;
  in_network_with(need, [](const Channel&) { run_in({kTcp}, filtered); });
}

std::string port_of(const Endpoint& endpoint) {
  uint16_t port = 0;
  std::memcpy(&port, endpoint.address().bytes + kAddressPortAt, sizeof port);
  return std::to_string(port);
}

// The last acknowledgements have passed when this returns.
void connect_and_rest(Pair& pair) {
  pair.flush();
  doze_for(0.1);
}

// Each side finds the link broken at once, instead of by its probes.
void cut_at_both_ends(Pair& pair) {
  cut_link(pair.sender.ep(), pair.sender.peer(pair.receiver));
  cut_link(pair.receiver.ep(), pair.receiver.peer(pair.sender));
}

void await_line(const StderrCapture& capture, const std::string& line) {
  doze_until([&] { return lines_with(capture.so_far(), line) > 0; }, "a warning");
}

// The sender gives up during a blackout, and the receiver, for which nothing waits, hears of it afterwards.
void outlast_the_timeout(Pair& pair) {
  const Blackout blackout;
  Send(pair.sender, pair.receiver, kSmall, {.form = Form::kInject, .tag = 1}).finish();
  cut_at_both_ends(pair);
  Send(pair.sender, pair.receiver, kLarge).wait(FI_ETIMEDOUT);
}

fi_addr_t insert_again(Endpoint& at, const Endpoint& peer, bool removes) {
  fi_addr_t entry = at.peer(peer);
  if (removes) check_ok(fi_av_remove(at.av(), &entry, 1, 0), "fi_av_remove");
  check_eq(fi_av_insert(at.av(), peer.address().bytes, 1, &entry, 0, nullptr), 1, "fi_av_insert");
  return entry;
}

}  // namespace

Test(outage, with_no_settings_a_transfer_survives_40_s_and_the_wait_is_announced) {
  if (kIsSanitized) skip("it only waits, which the plain build does too");
  on_tcp_with(kPacketFilter, [] {
    Pair pair;
    connect_and_rest(pair);
    StderrCapture capture;
    std::optional<Blackout> blackout(std::in_place);
    Send send(pair.sender, pair.receiver, kLarge);
    const Receive receive(pair.receiver, kLarge, {.from = pair.receiver.peer(pair.sender)});
    doze_for(40);
    check(!send.done && !receive.done, "an operation has ended");
    await_line(capture, port_of(pair.receiver) +
                            " is out of reach, and is waited for up to FI_TETHER_TIMEOUT (900 s)");
    blackout.reset();
    receive.expect(send);
  });
}

Test(outage, giving_up_is_said_on_both_sides_with_the_peer_and_the_cause) {
  const Variable timeout("FI_TETHER_TIMEOUT", "300ms");
  on_tcp_with(kPacketFilter, [] {
    Pair pair;
    connect_and_rest(pair);
    StderrCapture capture;
    outlast_the_timeout(pair);
    check_contains(capture.so_far(), (port_of(pair.receiver) + " is given up on").c_str());
    check_contains(capture.so_far(), "FI_TETHER_TIMEOUT");
    check_contains(capture.so_far(), "completed sends to it may be lost");
    await_line(capture, port_of(pair.sender) + " has given up on this endpoint");
    check_eq(fi_inject(pair.receiver.ep(), "x", 1, pair.receiver.peer(pair.sender)), -FI_ECONNRESET,
             "an inject");
  });
}

Test(outage, a_master_that_waits_for_any_source_gets_the_message_of_a_worker_that_computed_through_it) {
  use_manual_progress();
  const Variable timeout("FI_TETHER_TIMEOUT", "300ms");
  on_tcp_with(kPacketFilter, [] {
    Pair pair;
    connect_and_rest(pair);
    const Receive result(pair.receiver, kSmall);
    pair.sender.pause();
    {
      const Blackout blackout;
      cut_link(pair.receiver.ep(), pair.receiver.peer(pair.sender));
      doze_for(2);
    }
    Send send(pair.sender, pair.receiver, kSmall);
    pair.sender.resume();
    result.expect(send);
  });
}

Test(outage, closing_does_not_wait_for_a_streamed_message_that_it_cancels) {
  use_manual_progress();
  const Variable one_frame_at_a_time("FI_TETHER_REPLAY_BYTES", "1");
  on_tcp_with(kPacketFilter, [] {
    Pair pair;
    connect_and_rest(pair);
    const Blackout blackout;
    const Send unfinished(pair.sender, pair.receiver, kMiddling);
    cut_at_both_ends(pair);
    StderrCapture capture;
    check_eq(pair.sender.close().streamed, 1, "streamed");
    check_eq(lines_with(capture.so_far(), "FI_TETHER_TIMEOUT"), 0, "warnings");
  });
}

Test(outage, the_deadline_starts_when_something_begins_to_wait) {
  const Variable timeout("FI_TETHER_TIMEOUT", "500ms");
  on_tcp_with(kPacketFilter, [] {
    Pair pair;
    connect_and_rest(pair);
    const StderrCapture hides_the_warning;
    const Blackout blackout;
    cut_at_both_ends(pair);
    doze_for(1.5);
    const Stopwatch waiting;
    Receive(pair.receiver, kSmall, {.from = pair.receiver.peer(pair.sender)}).wait(FI_ETIMEDOUT);
    check(waiting.seconds() >= 0.5, "the receive failed before the timeout");
  });
}

Test(outage, time_in_which_the_process_does_not_run_does_not_count) {
  use_manual_progress();
  const Variable timeout("FI_TETHER_TIMEOUT", "2");
  on_tcp_with(kPacketFilter, [] {
    Pair pair;
    connect_and_rest(pair);
    std::optional<Blackout> blackout(std::in_place);
    cut_at_both_ends(pair);
    Send send(pair.sender, pair.receiver, kLarge);
    doze_for(0.1);
    sleep(3);
    doze_for(0.8);
    check(!send.done, "the send has ended");
    blackout.reset();
    Receive(pair.receiver, kLarge).expect(send);
  });
}

Test(outage, an_address_that_is_inserted_again_begins_a_new_session_with_nothing_old) {
  const Variable timeout("FI_TETHER_TIMEOUT", "300ms");
  on_tcp_with(kPacketFilter, [] {
    const struct {
      uint32_t format;
      bool removes;
      bool has_peer_heard;
    } cases[] = {{FI_FORMAT_UNSPEC, true, true},
                 {FI_FORMAT_UNSPEC, false, false},
                 {FI_SOCKADDR_IN, true, false},
                 {FI_SOCKADDR_IN, true, true}};
    for (const auto& test : cases) {
      const Case name("format %u, removed %d, heard %d", test.format, test.removes, test.has_peer_heard);
      Pair pair({.address_format = test.format});
      connect_and_rest(pair);
      const StderrCapture hides_the_warnings;
      outlast_the_timeout(pair);
      if (test.has_peer_heard)
        await_state(pair.receiver.ep(), pair.receiver.peer(pair.sender), FI_TETHER_PEER_DEAD);
      Send(pair.sender, pair.receiver, kSmall).wait(FI_ETIMEDOUT);

      const fi_addr_t entry = insert_again(pair.sender, pair.receiver, test.removes);
      Send fresh(pair.sender, entry, kLarge, {.tag = 2});
      Receive(pair.receiver, kLarge, {.ignore = kAnyTag}).expect(fresh);
      Send answer(pair.receiver, insert_again(pair.receiver, pair.sender, true), kLarge);
      Receive(pair.sender, kLarge, {.from = entry}).expect(answer);
    }
  });
}

Test(outage, a_firewall_that_rejects_is_no_death) {
  on_tcp_with(kRejectingFilter, [] {
    for (const char* how : {"reject", "reject with icmpx admin-prohibited"}) {
      const Case name("%s", how);
      Pair pair;
      connect_and_rest(pair);
      std::optional<FirewallRule> rule(std::in_place, std::string("meta l4proto tcp ") + how);
      cut_at_both_ends(pair);
      Send send(pair.sender, pair.receiver, kLarge);
      doze_for(1.5);
      check(!send.done, "the send has ended");
      rule.reset();
      Receive(pair.receiver, kLarge).expect(send);
    }
  });
}

Test(outage, a_client_that_accepts_no_calls_survives_a_reset_while_it_computes) {
  use_manual_progress();
  on_tcp_with(kRejectingFilter, [] {
    // The second calls from an IP that it does not advertise, as one behind a NAT does, and resets meet our
    // calls.
    for (const auto& [ip, how] : {std::pair{"127.0.0.1", "reject"}, {"127.0.0.2", "reject with tcp reset"}}) {
      const Case name("%s at %s", how, ip);
      Endpoint client({.node = ip, .getinfo_flags = FI_SOURCE});
      Endpoint server({.node = "127.0.0.1", .getinfo_flags = FI_SOURCE});
      const FirewallRule rule("tcp dport " + port_of(client) + " " + how);
      flush(client, server);
      client.pause();
      const Receive request(server, kSmall, {.from = server.peer(client)});
      cut_link(server.ep(), server.peer(client));
      doze_for(1.5);
      client.resume();
      Send send(client, server, kSmall);
      request.expect(send);
    }
  });
}

Test(outage, a_path_that_drops_large_packets_ends_in_an_error_and_a_hint_at_the_mtu) {
  const Variable timeout("FI_TETHER_TIMEOUT", "200ms");
  on_tcp_with(kPacketFilter, [] {
    // The first is replayed on each new link, and the second is pulled again. Each side may give up first.
    for (const size_t size : {20 * kKiB, 2 * kMiB}) {
      const Case name("%zu bytes", size);
      Pair pair;
      connect_and_rest(pair);
      StderrCapture capture;
      const FirewallRule rule("meta length gt 1500 drop");
      const Receive receive(pair.receiver, size, {.from = pair.receiver.peer(pair.sender)});
      const Send send(pair.sender, pair.receiver, size, {.flags = FI_DELIVERY_COMPLETE});
      doze_until([&] { return send.done && receive.done; }, "both operations to end");
      send.wait_for_failure();
      receive.wait_for_failure();
      check_contains(capture.finish(), "MTU");
    }
  });
}
