// What an endpoint tells a user whose job is slow or stuck.
#include "harness/extension.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(diagnosis);

namespace {

// Ports differ from run to run.
std::string without_ports(std::string text) {
  const std::string host = "127.0.0.1:";
  for (size_t at = 0; (at = text.find(host, at)) != std::string::npos;)
    text.replace(at, text.find_first_not_of("0123456789", at + host.size()) - at, "HOST");
  return text;
}

std::string waits_of(const Endpoint& endpoint) {
  const fi_tether_ops& ops = tether_ops(endpoint.ep());
  std::string text(static_cast<size_t>(ops.list_waits(endpoint.ep(), nullptr, 0)), '?');
  check_eq(ops.list_waits(endpoint.ep(), text.data(), text.size() + 1), text.size(), "list_waits");
  return without_ports(text);
}

std::string link_between(Endpoint& endpoint, const Endpoint& other) {
  char text[512];
  check(tether_ops(endpoint.ep()).explain_link(endpoint.ep(), endpoint.peer(other), text, sizeof text) > 0,
        "explain_link");
  return text;
}

std::string connected_peer() {
  return std::string("peer=HOST addr=0 state=connected link=") + configuration().link.name;
}

size_t occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

}  // namespace

Test(diagnosis, receives_messages_and_rendezvous_are_listed_by_peer_and_tag) {
  on_each_link([] {
    Pair pair;
    pair.flush();
    check_text(waits_of(pair.sender) + waits_of(pair.receiver), "");
    const fi_addr_t sender = pair.receiver.peer(pair.sender);
    const Receive first(pair.receiver, 10, {.tag = 0x2a, .from = sender});
    const Receive second(pair.receiver, 20, {.tag = 0x2a, .from = sender});
    const Receive wild(pair.receiver, 30, {.tag = 0x100, .ignore = 0xf});
    const Receive untagged(pair.receiver, 40, {.kind = FI_MSG});
    Send small(pair.sender, pair.receiver, kSmall, {.tag = 7});
    Send large(pair.sender, pair.receiver, kLarge, {.tag = 8});
    pair.flush();
    const std::string peer = connected_peer();
    check_text(waits_of(pair.receiver), ("posted receive " + peer + " tag=0x2a count=2 bytes=30\n" +
                                         "posted receive peer=any count=1 bytes=40\n" +
                                         "posted receive peer=any tag=0x100 ignore=0xf count=1 bytes=30\n" +
                                         "unexpected message " + peer + " tag=0x7 count=1 bytes=100\n" +
                                         "unexpected message " + peer + " tag=0x8 count=1 bytes=270001\n")
                                            .c_str());
    check_text(waits_of(pair.sender), ("offered send " + peer + " tag=0x8 count=1 bytes=270001\n").c_str());

    const Receive taker(pair.receiver, kLarge, {.tag = 8});
    check_contains(waits_of(pair.receiver),
                   ("fetching receive " + peer + " tag=0x8 count=1 bytes=270001\n").c_str());
    taker.expect(large);
    check_text(waits_of(pair.sender), "");
  });
}

Test(diagnosis, a_message_is_listed_after_its_sender_has_closed) {
  on_each_link([] {
    Endpoint receiver;
    std::optional<Endpoint> sender(std::in_place);
    const fi_addr_t entry = receiver.peer(*sender);
    Send(*sender, receiver, kSmall, {.tag = 7}).finish();
    sender.reset();
    await_state(receiver.ep(), entry, FI_TETHER_PEER_CLOSED);
    check_text(waits_of(receiver),
               "unexpected message peer=HOST addr=0 state=closed tag=0x7 count=1 bytes=100\n");
  });
}

Test(diagnosis, a_send_is_listed_while_it_waits_for_a_link_or_an_answer) {
  on_each_link([] {
    Pair pair;
    Send early(pair.sender, pair.receiver, kSmall, {.tag = 1});
    check_text(waits_of(pair.sender),
               "queued send peer=HOST addr=0 state=connecting tag=0x1 count=1 bytes=100\n");
    early.finish();
    Send late(pair.sender, pair.receiver, kSmall, {.tag = 2, .flags = FI_DELIVERY_COMPLETE});
    check_text(waits_of(pair.sender),
               ("unanswered send " + connected_peer() + " tag=0x2 count=1 bytes=100\n").c_str());
    late.finish();
  });
}

Test(diagnosis, past_32_lines_of_a_kind_the_rest_are_counted_and_a_short_buffer_is_not_overrun) {
  const Endpoint endpoint;
  for (uint64_t tag = 0; tag < 40; ++tag)
    check_ok(try_receive(endpoint.ep(), {}, {.tag = tag}, nullptr), "fi_trecv");
  const std::string text = waits_of(endpoint);
  check_eq(occurrences(text, "posted receive "), 32, "the lines");
  check_contains(text, "posted others count=8\n");

  const fi_tether_ops& ops = tether_ops(endpoint.ep());
  char buffer[] = "..........";
  check_eq(ops.list_waits(endpoint.ep(), buffer, 7), text.size(), "the whole length");
  check(std::string_view(buffer, 8) == std::string_view("posted\0.", 8), "the text is not cut to fit");
  check_eq(ops.list_waits(endpoint.ep(), nullptr, 1), -FI_EINVAL, "list_waits into null");
}

Test(diagnosis, each_stall_is_reported_once_and_an_idle_endpoint_says_nothing) {
  const Variable soon("FI_TETHER_STALL_REPORT", "10 MS");
  Endpoint receiver;
  const Variable off("FI_TETHER_STALL_REPORT", "Off");
  Endpoint sender;
  StderrCapture idle;
  doze_for(0.1);
  check_text(idle.finish(), "");
  for (uint64_t tag = 1; tag <= 2; ++tag) {
    const Receive receive(receiver, kSmall, {.tag = tag});
    StderrCapture stalled;
    doze_until([] { return lseek(STDERR_FILENO, 0, SEEK_CUR) > 0; }, "the report");
    doze_for(0.1);
    check_text(without_ports(stalled.finish()),
               ("tether: HOST: no completion for FI_TETHER_STALL_REPORT; this endpoint waits for:\n"
                "tether: HOST: posted receive peer=any tag=0x" +
                std::to_string(tag) + " count=1 bytes=100\n")
                   .c_str());
    Send send(sender, receiver, kSmall, {.tag = tag});
    receive.expect(send);
  }
}

Test(diagnosis, each_side_says_why_the_better_links_were_passed_over) {
  skip_unless_tested(kTcp);
  const Variable without_rdma("FI_TETHER_LINKS", "shm,tcp");
  Endpoint caller;
  Endpoint near;
  const Variable tcp_only("FI_TETHER_LINKS", "tcp");
  Endpoint far;
  char text[1];
  check_eq(tether_ops(caller.ep()).explain_link(caller.ep(), caller.peer(far), text, 1), -FI_ENOTCONN,
           "explain_link before there is one");
  flush(caller, near);
  flush(caller, far);
  check_text(link_between(caller, near), "shm (the peer is on this host)");
  check_text(link_between(caller, far),
             "tcp (not shm: the peer is on another host or in another network namespace, or its "
             "FI_TETHER_LINKS leaves it out; not verbs: FI_TETHER_LINKS leaves it out here)");
  check_text(
      link_between(far, caller),
      "tcp (not shm: FI_TETHER_LINKS leaves it out here; not verbs: FI_TETHER_LINKS leaves it out here)");
}

Test(diagnosis, past_100_warnings_in_a_minute_the_rest_are_dropped) {
  const auto hints = make_hints();
  StderrCapture warnings;
  for (int i = 0; i < 150; ++i) {
    const Variable bad("FI_TETHER_BULK", std::to_string(i).c_str());
    check_eq(get_info(hints.get()).result, -FI_ENODATA, "fi_getinfo");
  }
  const std::string text = warnings.finish();
  check_eq(occurrences(text, "FI_TETHER_BULK"), 100, "the warnings");
  check_eq(occurrences(text, "further ones are dropped"), 1, "the notices");
}
