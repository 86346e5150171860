// Links that break and peers that pause: every operation still takes effect once, and in order.
#include <sched.h>
#include <sys/socket.h>

#include <cinttypes>
#include <cstdio>

#include "harness/connection.hpp"
#include "harness/extension.hpp"
#include "harness/stream.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(resume);

namespace {

constexpr Options kStreaming{.caps = kAccessCaps};
constexpr uint64_t kResets = 100;

constexpr Need kSocketLister{"ss", [] { return shell_succeeds("ss -t >/dev/null"); }};
constexpr Need kVethPairs{"ip, ss and veth devices",
                          [] { return shell_succeeds("ip link add probe type veth && ss -t >/dev/null"); }};

struct StreamingPair {
  Pair pair{kStreaming};
  Stream near{pair.sender, pair.sender.peer(pair.receiver)};
  Stream far{pair.receiver, pair.receiver.peer(pair.sender)};
  Traffic traffic{&near, &far};
};

void report_stream(const char* name, const Stream& stream) {
  const fi_tether_stats statistics = live_statistics(stream.ep());
  std::printf("%s: %s, %" PRIu64 " reconnects, %" PRIu64 " frames replayed\n", name, stream.summary().c_str(),
              statistics.reconnects, statistics.replayed);
  std::fflush(stdout);
}

// With loopback's usual window, all that was sent is with the receiver's kernel, and a reset loses nothing.
void with_a_narrow_window(Body body) {
  static Body narrowed;
  narrowed = body;
  in_network_with(kSocketKiller, [](const Channel&) {
    run_shell("ip -6 address flush dev lo; ip route replace table local local 127.0.0.1 dev lo window 32768");
    run_in({kTcp}, narrowed);
  });
}

void reset_repeatedly(Traffic& traffic, const Stream& watched, uint64_t count) {
  traffic.advance(1);
  for (uint64_t round = 0; round < count; ++round) {
    const uint64_t reconnects = live_statistics(watched.ep()).reconnects;
    reset_every_connection();
    if (round % 4 == 0) {  // This one falls into the dial, the hello or the replay.
      for (uint64_t i = 0; i <= round % 7; ++i) traffic.step();
      reset_every_connection();
    }
    traffic.run_until([&] { return live_statistics(watched.ep()).reconnects > reconnects; }, "a new link");
    for (uint64_t i = 0; i < round % 3; ++i) traffic.step();
    if (round % 10 == 0) traffic.advance(1);
  }
}

void survive_resets(const char* name, Traffic& traffic, const Stream& watched) {
  reset_repeatedly(traffic, watched, kResets);
  traffic.finish();
  report_stream(name, watched);
  const fi_tether_stats statistics = live_statistics(watched.ep());
  check(statistics.reconnects >= kResets, "there are fewer reconnects than resets");
  check(statistics.replayed > 0, "no reset met a frame in flight");
  check_eq(statistics.mismatches, 0, "mismatches");
}

// Host 1 or 2, on the networks 10.1.0.0/24 and 10.2.0.0/24.
void raise_both_paths(int host) {
  run_shell("for n in 1 2; do ip address add 10.$n.0." + std::to_string(host) +
            "/24 dev path$n && ip link set path$n up || exit; done");
}

bool is_connected_to(const std::string& ip) {
  return shell_succeeds("ss -Htn state established dst " + ip + " | grep -q .");
}

void stream_from_the_second_host(const Channel& parent) {
  parent.notify();
  parent.wait();
  raise_both_paths(2);
  Endpoint endpoint(kStreaming);
  Stream stream(endpoint, endpoint.peer(parent.exchange(endpoint)));
  parent.notify();
  parent.wait();
  Traffic({&stream}).run_until([&] { return stream.is_over(); }, "the stream to end");
  check(endpoint.close().reconnects > 0, "the second host saw no new link");
}

constexpr size_t kBacklog = 400;
constexpr size_t kBacklogSize = 8 * kKiB;

// It has a rendezvous of its own under way when it is stopped.
void take_backlog(const Channel& parent, size_t count) {
  Endpoint endpoint;
  Send offer(endpoint, endpoint.peer(parent.exchange(endpoint)), kLarge, {.seed = 1});
  parent.notify();
  for (size_t i = 0; i < count; ++i)
    Receive(endpoint, kBacklogSize, {.ignore = kAnyTag}).expect(kBacklogSize, {.tag = i, .seed = i + 1});
  offer.finish();
  check_eq(endpoint.close().reconnects, 0, "the stopped side's reconnects");
}

struct Sleeper {
  Sleeper(Endpoint& endpoint, void (*body)(const Channel&), bool is_connected) : child(body) {
    endpoint.pause();
    peer = endpoint.peer(child.exchange(endpoint));
    child.wait();
    endpoint.resume();
    if (is_connected) await_state(endpoint.ep(), peer, FI_TETHER_PEER_CONNECTED);
    child.stop();
  }

  Child child;
  fi_addr_t peer;
};

void outwait_stopped_peers() {
  Endpoint endpoint;
  tether_ops(endpoint.ep());
  Sleeper idle(endpoint, [](const Channel& parent) { take_backlog(parent, 0); }, true);
  Sleeper flooded(endpoint, [](const Channel& parent) { take_backlog(parent, kBacklog); }, true);
  Sleeper unconnected(endpoint, [](const Channel& parent) { take_backlog(parent, 1); }, false);
  const Receive offers[] = {{endpoint, kLarge, {.tag = 0, .from = flooded.peer}},
                            {endpoint, kLarge, {.tag = 0, .from = unconnected.peer}}};
  Receive awaited(endpoint, kSmall, {.tag = 9, .from = idle.peer});
  std::deque<Send> sends;
  sends.emplace_back(endpoint, unconnected.peer, kBacklogSize, Envelope{.seed = 1});
  for (size_t i = 0; i < kBacklog; ++i)
    sends.emplace_back(endpoint, flooded.peer, kBacklogSize, Envelope{.tag = i, .seed = i + 1});

  // Over a network, this outlasts the 0.5 s after which silence is a lost link, and then the timeout as well.
  const bool is_tcp = configured_link() == FI_TETHER_LINK_TCP;
  doze_for(configuration().link == kShm ? 0.6 : 2);
  if (is_tcp) check(shell_succeeds("ss -Htno | grep -q persist"), "no TCP window is full");
  check(!sends.front().done && !awaited.done, "an operation that needs a stopped peer has ended");
  check_no_event(endpoint.ep());

  for (const Sleeper* sleeper : {&idle, &flooded, &unconnected}) sleeper->child.carry_on();
  for (Send& send : sends) send.finish();
  for (const Receive& offer : offers) offer.expect(kLarge, {.seed = 1});
  Receive(endpoint, kLarge, {.from = idle.peer}).expect(kLarge, {.seed = 1});
  for (Sleeper* sleeper : {&idle, &flooded, &unconnected}) sleeper->child.join();
  check_eq(endpoint.close().reconnects, 0, "reconnects");
}

// One sender, a receiver that is open but not enabled, and another that does not poll.
struct Latecomers {
  explicit Latecomers(const Link& link) : links("FI_TETHER_LINKS", link.name) {
    pair.receiver.pause();
    Send(pair.sender, pair.receiver, kSmall, {.form = Form::kInject, .seed = 1}).finish();
  }

  Variable links;
  Pair pair;
  Domain domain;
  Owned<fid_av> av = domain.open_av();
  Owned<fid_cq> cq = domain.open_cq();
  Owned<fid_ep> disabled = domain.open_endpoint();
  Send to_disabled{pair.sender, pair.sender.peer(name_of(disabled.get())), kLarge};
};

}  // namespace

Test(resume, a_stream_survives_100_resets) {
  use_manual_progress();
  with_a_narrow_window([] {
    StreamingPair both;
    survive_resets("resets", both.traffic, both.near);
  });
}

Test(resume, a_stream_survives_100_resets_with_integrity_the_other_way) {
  use_manual_progress();
  const Variable integrity("FI_TETHER_INTEGRITY", is_tested(kVerbs) ? "1" : "0");
  with_a_narrow_window([] {
    StreamingPair both;
    survive_resets("resets with integrity the other way", both.traffic, both.near);
  });
}

Test(resume, a_stream_to_oneself_survives_100_resets) {
  use_manual_progress();
  with_a_narrow_window([] {
    Endpoint endpoint(kStreaming);
    Stream stream(endpoint, endpoint.peer(endpoint));
    Traffic traffic{&stream};
    survive_resets("resets to oneself", traffic, stream);
  });
}

Test(resume, a_connection_survives_100_resets_without_its_passive_endpoint_and_raises_no_event) {
  use_manual_progress();
  with_a_narrow_window([] {
    Side server;
    Side client;
    establish(client, server, server.listen());
    Stream near(client.domain, client.ep.get(), client.cq.get(), FI_ADDR_UNSPEC);
    Stream far(server.domain, server.ep.get(), server.cq.get(), FI_ADDR_UNSPEC);
    Traffic traffic{&near, &far};
    reset_repeatedly(traffic, far, 5);
    check(!server.has_event(), "the passive endpoint saw a second request");
    server.listener.reset();
    survive_resets("resets of a connection", traffic, near);
    check(!server.has_event() && !client.has_event(), "a reset raised an event");
  });
}

Test(resume, a_stream_survives_a_blackout_of_5_s) {
  const Variable timeout("FI_TETHER_TIMEOUT", "8");
  in_network_with(kPacketFilter, [](const Channel&) {
    run_in({kTcp}, [] {
      StreamingPair both;
      both.traffic.advance(10);
      for (const Stream* stream : {&both.near, &both.far}) tether_ops(stream->ep());
      {
        const Blackout blackout;
        const Stopwatch dark;
        both.traffic.run_until([&] { return dark.seconds() > 5; }, "time to pass");
        const auto is_resuming = [](const Stream& stream) {
          return peer_status(stream.ep(), stream.peer()).state == FI_TETHER_PEER_RESUMING;
        };
        check(is_resuming(both.near) || is_resuming(both.far), "neither side has seen the link lost");
      }
      both.traffic.advance(30);
      both.traffic.finish();
      for (const Stream* stream : {&both.near, &both.far}) {
        expect_event(stream->ep(), FI_TETHER_EVENT_LINK_LOST);
        expect_event(stream->ep(), FI_TETHER_EVENT_RESUMED);
      }
      report_stream("blackout", both.near);
    });
  });
}

Test(resume, a_stream_moves_to_the_second_path_when_the_first_goes_down_for_good) {
  const Variable rails("FI_TETHER_RAILS", "1");  // A move to a rail would not count as a reconnect.
  const Variable timeout("FI_TETHER_TIMEOUT", "4");
  in_network_with(kVethPairs, [](const Channel&) {
    const Variable interfaces("FI_TETHER_IFACE", "path1,path2");
    Child child(stream_from_the_second_host, CLONE_NEWNET);
    child.wait();
    run_shell("for n in 1 2; do ip link add path$n type veth peer name path$n netns " +
              std::to_string(child.pid()) + " || exit; done");
    raise_both_paths(1);
    child.notify();
    Endpoint endpoint(kStreaming);
    Stream stream(endpoint, endpoint.peer(child.exchange(endpoint)));
    child.notify();
    child.wait();
    Traffic traffic{&stream};
    traffic.advance(10);
    const bool is_on_first = is_connected_to("10.1.0.2");
    run_shell(is_on_first ? "ip link set path1 down" : "ip link set path2 down");
    traffic.advance(30);
    check(is_connected_to(is_on_first ? "10.2.0.2" : "10.1.0.2"), "the other path has no connection");
    traffic.finish();
    child.join();
    report_stream("second path", stream);
    const Statistics statistics = endpoint.close();
    check_text(statistics.links, "tcp");
    check(statistics.reconnects > 0, "the first host saw no new link");
  });
}

Test(resume, peers_that_are_stopped_for_longer_than_the_timeout_lose_nothing) {
  use_default_link_cap();  // A link that is taken from a stopped peer looks lost to it.
  use_manual_progress();
  const Variable timeout("FI_TETHER_TIMEOUT", "300ms");
  if (!is_tested(kTcp)) return on_each_link(outwait_stopped_peers);
  in_network_with(kSocketLister, [](const Channel&) { on_each_link(outwait_stopped_peers); });
}

// The links wait side by side.
Test(resume, a_receiver_may_be_enabled_or_first_poll_seconds_after_the_send) {
  use_manual_progress();
  const Variable shorter_than_the_wait("FI_TETHER_TIMEOUT", "1");
  const std::vector<Link> links = tested_links();
  std::deque<Latecomers> all(links.begin(), links.end());
  doze_for(2);
  for (size_t i = 0; i < links.size(); ++i) {
    const Link& link = links[i];
    Latecomers* const late = &all[i];
    const Case name("link %s", link.name);
    late->pair.receiver.resume();
    Receive(late->pair.receiver, kSmall).expect(kSmall, {.seed = 1});

    late->domain.enable(late->disabled.get(), late->av.get(), late->cq.get());
    Buffer target(kLarge);
    check_ok(try_receive(late->disabled.get(), target.iov(), {}, &target), "posting a receive");
    check_ok(next_entry(late->cq.get()).err, "the receive's error");
    target.check_holds(late->to_disabled.envelope().seed, kLarge);
    progress_until([&] { return file_completions(late->cq.get()), late->to_disabled.done.load(); },
                   "the FIN");
    late->to_disabled.finish();
    const StderrCapture hides_the_statistics;
    late->disabled.reset();
    check_text(late->pair.sender.close().links, link.name);
  }
}
