// The operations of <rdma/fi_ext_tether.h>.
#include "harness/extension.hpp"

#include <arpa/inet.h>

#include <cstring>

#include "harness/connection.hpp"
#include "harness/stream.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(extension);

namespace {

constexpr uint32_t kKeptEvents = 1024;

void check_peer(Endpoint& endpoint, fi_addr_t peer, fi_tether_state state, fi_tether_link link,
                uint32_t reconnects, Where where = Where::current()) {
  const fi_tether_peer status = peer_status(endpoint.ep(), peer, where);
  check_eq(status.state, state, "the state", where);
  check_eq(status.link, link, "the link", where);
  check_eq(status.error, 0, "the peer's error", where);
  check_eq(status.reconnects, reconnects, "the peer's reconnects", where);
}

void cut_and_resume(Pair& pair) {
  cut_link(pair.sender.ep(), pair.sender.peer(pair.receiver));
  pair.flush();
}

std::string host_and_port(const Endpoint& endpoint) {
  sockaddr_in name{};
  std::memcpy(&name, endpoint.address().bytes, sizeof name);
  return "127.0.0.1:" + std::to_string(ntohs(name.sin_port));
}

}  // namespace

Test(extension, bad_arguments_are_refused) {
  Endpoint endpoint;
  fid_ep* const ep = endpoint.ep();
  void* unknown = nullptr;
  check(fi_open_ops(&ep->fid, "tether_ops_0", 0, &unknown, nullptr) < 0, "an unknown name was taken");
  check(fi_open_ops(&ep->fid, nullptr, 0, &unknown, nullptr) < 0, "no name was taken");
  check(fi_open_ops(&ep->fid, FI_TETHER_OPS_1, 0, nullptr, nullptr) < 0, "no place for the result was taken");
  check(fi_open_ops(&endpoint.cq()->fid, FI_TETHER_OPS_1, 0, &unknown, nullptr) < 0,
        "a CQ has the operations");
  check(unknown == nullptr, "a refusal gave operations");

  const fi_tether_ops& ops = tether_ops(ep);
  check_eq(ops.size, sizeof ops, "size");
  const Endpoint other;
  const fi_addr_t known = endpoint.peer(other);
  fi_tether_stats statistics{};
  fi_tether_peer status{};
  check_eq(ops.get_stats(ep, FI_TETHER_LINK_NONE, nullptr, sizeof statistics), -FI_EINVAL,
           "get_stats into null");
  check_eq(ops.get_peer(ep, known, nullptr), -FI_EINVAL, "get_peer into null");
  check_eq(ops.read_event(ep, nullptr), -FI_EINVAL, "read_event into null");
  for (const fi_addr_t address : {known + 1, fi_addr_t{1} << 40, fi_addr_t{FI_ADDR_UNSPEC}}) {
    check_eq(ops.get_peer(ep, address, &status), -FI_EINVAL, "get_peer of an address that is not in the AV");
    check_eq(ops.cut_link(ep, address), -FI_EINVAL, "cut_link of an address that is not in the AV");
  }
  check_eq(ops.cut_link(ep, known), -FI_ENOTCONN, "cut_link without a link");
}

Test(extension, an_endpoint_that_is_not_enabled_has_nothing_to_report) {
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG}) {
    const Domain domain({.caps = FI_MSG, .type = type});
    const auto endpoint = domain.open_endpoint();
    const fi_tether_ops& ops = tether_ops(endpoint.get());
    check_eq(live_statistics(endpoint.get()).frames, 0, "frames");
    check_no_event(endpoint.get());
    fi_tether_peer status{};
    check(ops.get_peer(endpoint.get(), 0, &status) < 0 || status.state == FI_TETHER_PEER_IDLE,
          "it has a peer");
    check(ops.cut_link(endpoint.get(), 0) < 0, "it has a link");
  }
}

Test(extension, statistics_are_those_of_the_line_for_each_link_and_in_sum) {
  Endpoint hub;
  Endpoint near;
  const Variable tcp_only("FI_TETHER_LINKS", "tcp");
  Endpoint far;
  flush(near, hub);
  for (int i = 0; i < 2; ++i) {
    Send send(far, hub, kLarge);
    Receive(hub, kLarge).expect(send);
  }
  const fi_tether_stats shm = live_statistics(hub.ep(), FI_TETHER_LINK_SHM);
  const fi_tether_stats tcp = live_statistics(hub.ep(), FI_TETHER_LINK_TCP);
  check(shm.peers == 1 && shm.eager == 1 && shm.rendezvous == 0, "the figures of shm are wrong");
  check(tcp.peers == 1 && tcp.eager == 0 && tcp.rendezvous == 2, "the figures of tcp are wrong");
  check_eq(live_statistics(hub.ep(), FI_TETHER_LINK_VERBS).frames, 0, "the frames of an unused link");

  // An older program asks for fewer fields.
  fi_tether_stats part{};
  part.frames = 12345;
  check_ok(tether_ops(hub.ep()).get_stats(hub.ep(), FI_TETHER_LINK_NONE, &part, sizeof part.peers),
           "get_stats");
  check(part.peers == 2 && part.frames == 12345, "more or less was filled than was asked for");

  const fi_tether_stats sum = live_statistics(hub.ep());
  check_eq(sum.frames, shm.frames + tcp.frames, "frames");
  const Statistics line = hub.close();
  check_eq(sum.peers, line.peers, "peers");
  check_eq(sum.bytes, line.bytes, "bytes");
  check_eq(sum.eager, line.eager, "eager");
  check_eq(sum.rendezvous, line.rendezvous, "rendezvous");
  check_eq(sum.pulls, line.pulls, "pulls");
}

Test(extension, a_peer_goes_through_its_states_and_asking_dials_nobody) {
  use_manual_progress();
  on_each_link([] {
    Pair pair;
    const fi_addr_t peer = pair.sender.peer(pair.receiver);
    check_peer(pair.sender, peer, FI_TETHER_PEER_IDLE, FI_TETHER_LINK_NONE, 0);
    progress_for();
    check_peer(pair.sender, peer, FI_TETHER_PEER_IDLE, FI_TETHER_LINK_NONE, 0);
    Send send(pair.sender, peer, kSmall);
    check_peer(pair.sender, peer, FI_TETHER_PEER_CONNECTING, FI_TETHER_LINK_NONE, 0);
    Receive(pair.receiver, kSmall).expect(send);
    check_peer(pair.sender, peer, FI_TETHER_PEER_CONNECTED, configured_link(), 0);
    // The caller's address is inserted only now.
    check_peer(pair.receiver, pair.receiver.peer(pair.sender), FI_TETHER_PEER_CONNECTED, configured_link(),
               0);

    const fi_tether_ops& ops = tether_ops(pair.sender.ep());
    const bool can_resume = configured_link() != FI_TETHER_LINK_SHM;
    if (can_resume) {
      pair.receiver.pause();
      cut_link(pair.sender.ep(), peer);
      await_state(pair.sender.ep(), peer, FI_TETHER_PEER_RESUMING);
      check_peer(pair.sender, peer, FI_TETHER_PEER_RESUMING, FI_TETHER_LINK_NONE, 0);
      check_eq(ops.cut_link(pair.sender.ep(), peer), -FI_ENOTCONN, "cutting a link that is lost");
      pair.receiver.resume();
    } else {
      check_eq(ops.cut_link(pair.sender.ep(), peer), -FI_EOPNOTSUPP, "cutting shared memory");
    }
    pair.transfer(kLarge, kLarge);
    check_peer(pair.sender, peer, FI_TETHER_PEER_CONNECTED, configured_link(), can_resume ? 1 : 0);
    pair.receiver.close();
    await_state(pair.sender.ep(), peer, FI_TETHER_PEER_CLOSED);
    check_peer(pair.sender, peer, FI_TETHER_PEER_CLOSED, FI_TETHER_LINK_NONE, can_resume ? 1 : 0);
  });
}

Test(extension, events_come_in_order_from_the_first_fi_open_ops_on) {
  on_each_network_link([] {
    Pair pair({.address_format = FI_SOCKADDR_IN});
    pair.flush();
    cut_and_resume(pair);
    check_no_event(pair.receiver.ep());
    cut_and_resume(pair);
    const auto expect = [](const Endpoint& at, fi_tether_event_type type, const Endpoint& about,
                           fi_addr_t entry) {
      const Case name("event %d", type);
      const fi_tether_event event = expect_event(at.ep(), type);
      check_eq(event.link, configured_link(), "the event's link");
      check_eq(event.error > 0, type == FI_TETHER_EVENT_LINK_LOST, "whether the event has an error");
      check_eq(event.missed, 0, "missed");
      check_eq(event.addr, entry, "the event's address");
      check_text(event.name, host_and_port(about).c_str());
    };
    const fi_addr_t peer = pair.sender.peer(pair.receiver);
    for (const fi_tether_event_type type : {FI_TETHER_EVENT_LINK_LOST, FI_TETHER_EVENT_RESUMED})
      expect(pair.receiver, type, pair.sender, FI_ADDR_NOTAVAIL);
    check_no_event(pair.receiver.ep());
    pair.receiver.close();
    for (int cut = 0; cut < 2; ++cut) {
      for (const fi_tether_event_type type : {FI_TETHER_EVENT_LINK_LOST, FI_TETHER_EVENT_RESUMED})
        expect(pair.sender, type, pair.receiver, peer);
    }
    expect(pair.sender, FI_TETHER_EVENT_PEER_CLOSED, pair.receiver, peer);
    progress_for();
    check_no_event(pair.sender.ep());
  });
}

Test(extension, past_1024_unread_events_the_oldest_are_dropped_and_counted) {
  if (is_emulated()) skip("500 new links take too long on an emulated machine");
  on_each_network_link([] {
    constexpr uint32_t kCuts = kKeptEvents / 2 + 3;
    Pair pair;
    pair.flush();
    for (uint32_t cut = 0; cut < kCuts; ++cut) cut_and_resume(pair);
    pair.receiver.close();
    await_state(pair.sender.ep(), pair.sender.peer(pair.receiver), FI_TETHER_PEER_CLOSED);
    for (uint32_t i = 0; i < kKeptEvents - 1; ++i) {
      const Case name("event %u", i);
      const auto type = i % 2 == 0 ? FI_TETHER_EVENT_RESUMED : FI_TETHER_EVENT_LINK_LOST;
      check_eq(expect_event(pair.sender.ep(), type).missed, i == 0 ? 2 * kCuts + 1 - kKeptEvents : 0,
               "missed");
    }
    expect_event(pair.sender.ep(), FI_TETHER_EVENT_PEER_CLOSED);
    check_no_event(pair.sender.ep());
    check_eq(pair.sender.close().reconnects, kCuts, "reconnects");
  });
}

// It needs no namespace, and so the sanitizers look for leaks after it.
Test(extension, either_end_of_a_connection_may_cut_it_under_a_stream_with_any_address) {
  use_manual_progress();
  on_each_network_link([] {
    Side server;
    Side client;
    establish(client, server, server.listen());
    Stream near(client.domain, client.ep.get(), client.cq.get(), FI_ADDR_UNSPEC);
    Stream far(server.domain, server.ep.get(), server.cq.get(), FI_ADDR_UNSPEC);
    Traffic traffic{&near, &far};
    for (uint32_t cuts = 1; cuts <= unless_emulated(20U, 4); ++cuts) {
      traffic.advance(1);
      cut_link(cuts % 2 == 0 ? near.ep() : far.ep(), cuts);
      const auto has_resumed = [&](const Stream& end) {
        return peer_status(end.ep(), 99).reconnects == cuts;
      };
      traffic.run_until([&] { return has_resumed(near) && has_resumed(far); }, "a new link");
    }
    traffic.finish();
    for (const Stream* end : {&near, &far}) {
      expect_event(end->ep(), FI_TETHER_EVENT_LINK_LOST);
      expect_event(end->ep(), FI_TETHER_EVENT_RESUMED);
    }
  });
}

Test(extension, faults_can_be_set_replaced_and_cleared) {
  for (const Link& link : tested_links()) {
    run_in({link, "get", nullptr, "bulk=1"}, [] {
      Pair pair;
      const auto set = [&](const char* faults) {
        return tether_ops(pair.receiver.ep()).set_faults(pair.receiver.ep(), faults);
      };
      const auto expect_failure = [&] {
        const Send send(pair.sender, pair.receiver, kLarge);
        Receive(pair.receiver, kLarge).wait(FI_EIO);
        send.wait(FI_EIO);
      };
      const StderrCapture hides_the_warnings;
      for (const char* none : {static_cast<const char*>(nullptr), "", " ", "bounce=0"}) {
        const Case name("cleared by \"%s\"", none != nullptr ? none : "null");
        expect_failure();
        check_ok(set(none), "set_faults");
        pair.transfer(kLarge, kLarge);
        check_ok(set("Bulk = 100%"), "set_faults");
      }
      for (const char* bad : {"bulk=1.5", "bulk", "bluk=0", "bulk=0,bulk=0"})
        check_eq(set(bad), -FI_EINVAL, bad);
      expect_failure();
    });
  }
}
