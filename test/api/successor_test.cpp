// A bare host and port names whoever is there now, and the messages that an earlier peer there has left.
#include <optional>

#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(successor);

namespace {

constexpr Options kSocketAddresses{.address_format = FI_SOCKADDR_IN};

Options service() {
  return {.address_format = FI_SOCKADDR_IN,
          .node = "127.0.0.1",
          .service = service_port(),
          .getinfo_flags = FI_SOURCE};
}

void at_a_service(Body body) {
  static Body served;
  served = body;
  with_ports_to_itself([](const Channel&) { on_each_link(served); });
}

// A server takes one message, and then closes or is killed.
fi_addr_t outlive_a_server(Endpoint& client, bool is_killed, bool sees_it_go = true) {
  Child child([](const Channel& parent) {
    Endpoint server(service());
    parent.send_address(server);
    Receive(server, kSmall).wait();
    parent.wait();
  });
  const fi_addr_t entry = client.peer(child.receive_address());
  Send(client, entry, kSmall, {.flags = FI_DELIVERY_COMPLETE}).finish();
  if (!sees_it_go) client.pause();
  if (is_killed) {
    child.kill();
  } else {
    child.notify();
    child.join();
  }
  if (sees_it_go) await_state(client.ep(), entry, is_killed ? FI_TETHER_PEER_DEAD : FI_TETHER_PEER_CLOSED);
  return entry;
}

}  // namespace

Test(successor, injects_reach_a_server_that_has_started_again) {
  use_manual_progress();
  at_a_service([] {
    for (const bool is_killed : {false, true}) {
      const Case name("the first was killed: %d", is_killed);
      Endpoint client(kSocketAddresses);
      const fi_addr_t entry = outlive_a_server(client, is_killed);
      Endpoint server(service());
      for (uint64_t seed = 1; seed <= 3; ++seed)
        Send(client, entry, kSmall, {.form = Form::kInject, .seed = seed}).finish();
      for (uint64_t seed = 1; seed <= 3; ++seed) Receive(server, kSmall).expect(kSmall, {.seed = seed});
    }
  });
}

Test(successor, they_reach_it_though_the_client_has_not_polled_since_the_first_was_there) {
  use_manual_progress();
  at_a_service([] {
    for (const bool is_killed : {false, true}) {
      // RDMA has no reset, so there only a request that goes unanswered shows a death.
      if (is_killed && configuration().link == kVerbs) continue;
      const Case name("the first was killed: %d", is_killed);
      Endpoint client(kSocketAddresses);
      const StderrCapture hides_any_warning;
      const fi_addr_t entry = outlive_a_server(client, is_killed, false);
      Endpoint server(service());
      Send first(client, entry, kSmall, {.form = Form::kInject});
      client.resume();
      Receive(server, kSmall).expect(first);
    }
  });
}

Test(successor, while_there_is_none_operations_fail_without_the_timeout_and_aloud) {
  use_manual_progress();
  const Variable longer_than_the_test("FI_TETHER_TIMEOUT", "1h");
  at_a_service([] {
    for (const bool is_killed : {false, true}) {
      const Case name("the first was killed: %d", is_killed);
      Endpoint client(kSocketAddresses);
      StderrCapture capture;
      const fi_addr_t entry = outlive_a_server(client, is_killed);
      if (!is_killed) Send(client, entry, kSmall, {.form = Form::kInject, .tag = 1}).finish();
      Send(client, entry, kSmall, {.tag = 1}).wait(is_killed ? FI_ECONNRESET : FI_ESHUTDOWN);
      // The two cases say the same, and a repeat is dropped.
      if (!is_killed && configuration().link == tested_links().front())
        check_contains(capture.finish(), "has gone");

      Endpoint server(service());
      Send fresh(client, entry, kSmall, {.tag = 2});
      Receive(server, kSmall, {.ignore = kAnyTag}).expect(fresh);
    }
  });
}

Test(successor, a_receive_that_was_directed_at_the_first_takes_a_message_of_the_second) {
  at_a_service([] {
    Endpoint client(kSocketAddresses);
    Endpoint first(service());
    flush(client, first);
    const Receive directed(client, kSmall, {.from = client.peer(first)});
    first.close();
    await_state(client.ep(), client.peer(first), FI_TETHER_PEER_CLOSED);
    Endpoint second(service());
    Send send(second, client, kSmall);
    directed.expect(send);
  });
}

Test(successor, a_message_matches_a_directed_receive_after_its_sender_has_closed) {
  at_a_service([] {
    enum class Inserted { kBefore, kAfter, kBeforeASecondHasCalled };
    for (const Inserted inserted : {Inserted::kBefore, Inserted::kAfter, Inserted::kBeforeASecondHasCalled}) {
      const Case name("inserted %d", static_cast<int>(inserted));
      Endpoint hub(kSocketAddresses);
      Endpoint sender(service());
      if (inserted != Inserted::kAfter) hub.peer(sender);
      tether_ops(hub.ep());
      for (uint64_t seed = 1; seed <= 2; ++seed) Send(sender, hub, kSmall, {.seed = seed}).finish();
      flush(sender, hub);
      sender.close();
      expect_event(hub.ep(), FI_TETHER_EVENT_PEER_CLOSED);
      std::optional<Endpoint> second;
      if (inserted == Inserted::kBeforeASecondHasCalled) {
        Send(second.emplace(service()), hub, kSmall, {.seed = 3}).finish();
        flush(*second, hub);
      }
      for (uint64_t seed = 1; seed <= (second ? 3U : 2U); ++seed)
        Receive(hub, kSmall, {.from = hub.peer(sender)}).expect(kSmall, {.seed = seed});
    }
  });
}
