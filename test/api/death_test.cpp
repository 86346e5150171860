// The table of deaths in tether-guarantees(7): which operations fail, how, and when.
//
// A dead peer's port is dialled again, so each test keeps other programs from taking it where it can.
#include <rdma/fi_atomic.h>

#include <deque>
#include <optional>

#include "harness/extension.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(death);

namespace {

constexpr Options kEveryCap{.caps = kAccessCaps | FI_DIRECTED_RECV};
constexpr double kDeathIsSeenWithin = 2;

const char* words_for(int error) {
  if (error == FI_ETIMEDOUT) return "FI_TETHER_TIMEOUT";
  return error == FI_ECONNRESET ? "died" : "refused";
}

// One operation of each kind that cannot complete without the peer.
class Dependants {
 public:
  Dependants(Endpoint& from, fi_addr_t to) : receive_(from, kSmall, {.tag = 99, .from = to}) {
    all_.push_back(&receive_);
    all_.push_back(&sends_.emplace_back(from, to, kLarge));
    all_.push_back(&sends_.emplace_back(from, to, kSmall, Envelope{.flags = FI_DELIVERY_COMPLETE}));
    for (const uint64_t kind : {FI_READ, FI_WRITE}) {
      for (const size_t size : {kSmall, kLarge}) {
        const std::vector<fi_rma_iov> range{{0, size, kRegionKey}};
        all_.push_back(&accesses_.emplace_back(from, to, size, range, Envelope{.kind = kind}));
      }
    }
    post([&] {
      return fi_atomic(from.ep(), &operand_, 1, nullptr, to, 0, kRegionKey, FI_UINT64, FI_SUM, &sum_);
    });
    post([&] {
      return fi_fetch_atomic(from.ep(), &operand_, 1, nullptr, &result_, nullptr, to, 0, kRegionKey,
                             FI_UINT64, FI_SUM, &fetch_);
    });
    all_.insert(all_.end(), {&sum_, &fetch_});
  }

  void expect(int error, const char* peer_name, Where where = Where::current()) const {
    for (size_t i = 0; i < all_.size(); ++i) {
      const Case name("operation %zu", i);
      doze_until([&] { return all_[i]->done.load(); }, "an error completion", where);
      all_[i]->wait(error, where);
      check_contains(all_[i]->description, peer_name, where);
      check_contains(all_[i]->description, words_for(error), where);
    }
  }

 private:
  Receive receive_;
  std::deque<Send> sends_;
  std::deque<Access> accesses_;
  Operation sum_;
  Operation fetch_;
  uint64_t operand_ = 1;
  uint64_t result_ = 0;
  std::vector<const Operation*> all_;
};

void check_dead(Endpoint& endpoint, fi_addr_t peer, int error, const char* peer_name) {
  const fi_tether_peer status = peer_status(endpoint.ep(), peer);
  check_eq(status.state, FI_TETHER_PEER_DEAD, "the state");
  check_eq(status.link, FI_TETHER_LINK_NONE, "the link");
  check_eq(status.error, error, "the peer's error");
  check_eq(fi_inject(endpoint.ep(), "x", 1, peer), -error, "an inject");
  const Case name("new operations");
  Dependants(endpoint, peer).expect(error, peer_name);
  Send(endpoint, peer, kSmall).wait(error);
}

fi_tether_event await_death(const Endpoint& endpoint, int error) {
  if (configured_link() != FI_TETHER_LINK_SHM) expect_event(endpoint.ep(), FI_TETHER_EVENT_LINK_LOST);
  const fi_tether_event event = expect_event(endpoint.ep(), FI_TETHER_EVENT_PEER_DEAD);
  check_eq(event.error, error, "the event's error");
  check_eq(event.link, configured_link(), "the event's link");
  check_contains(event.name, "127.0.0.1:");
  return event;
}

void say_last_words(const Channel& parent, bool is_caller) {
  Endpoint endpoint(kEveryCap);
  const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
  if (is_caller) Send(endpoint, peer, 0).finish();
  Receive(endpoint, kSmall).wait();
  parent.wait();
  for (uint64_t seed = 1; seed <= 4; ++seed) Send(endpoint, peer, kSmall, {.seed = seed}).finish();
  parent.notify();
  parent.sleep_until_closed();
}

template <bool kVictimCalls>
void outlive_a_killed_peer() {
  const Case name("the %s is killed", kVictimCalls ? "caller" : "callee");
  Child child([](const Channel& parent) { say_last_words(parent, kVictimCalls); });
  Pair pair(kEveryCap);
  Endpoint& survivor = pair.receiver;
  tether_ops(survivor.ep());
  const fi_addr_t victim = survivor.peer(child.exchange(survivor));
  if (kVictimCalls) Receive(survivor, 0).wait();
  Send(survivor, victim, kSmall, {.flags = FI_DELIVERY_COMPLETE}).finish();
  pair.flush();
  const Receive posted[] = {{survivor, kSmall, {.from = victim}}, {survivor, kSmall, {.from = victim}}};
  const Receive wildcard(survivor, kLarge, {.tag = 99});
  survivor.pause();
  child.notify();
  child.wait();
  const Dependants dependants(survivor, victim);
  child.kill();
  const Stopwatch dead;
  survivor.resume();

  const fi_tether_event event = await_death(survivor, FI_ECONNRESET);
  check_eq(event.addr, victim, "the event's address");
  dependants.expect(FI_ECONNRESET, event.name);
  check(dead.seconds() < kDeathIsSeenWithin, "the operations failed late");
  for (uint64_t seed = 1; seed <= 2; ++seed) posted[seed - 1].expect(kSmall, {.seed = seed});
  for (uint64_t seed = 3; seed <= 4; ++seed)
    Receive(survivor, kSmall, {.from = victim}).expect(kSmall, {.seed = seed});
  check_dead(survivor, victim, FI_ECONNRESET, event.name);
  Send send(pair.sender, survivor, kLarge, {.tag = 99});
  wildcard.expect(send);
}

// The victim and the survivor poll in turns, so a count of turns picks the moment of death.
struct Duel {
  bool victim_sends;
  bool is_connected;
  size_t size;
  int turns;
};

Duel duel;

void poll_in_turns(const Channel& parent) {
  Endpoint endpoint;
  const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
  if (duel.is_connected) Receive(endpoint, 0).wait();
  parent.wait();
  endpoint.pause();
  std::optional<Send> send;
  std::optional<Receive> receive;
  if (duel.victim_sends) send.emplace(endpoint, peer, duel.size, Envelope{.seed = 1});
  if (!duel.victim_sends) receive.emplace(endpoint, duel.size);
  for (;;) {
    parent.notify();
    parent.wait();
    endpoint.poll();
  }
}

// Says whether the survivor's operation failed. If it did not, the message was whole.
bool kill_after_turns() {
  const Case name("the victim %s, %d turns", duel.victim_sends ? "sends" : "receives", duel.turns);
  Child child(poll_in_turns);
  Pair pair;
  Endpoint& survivor = pair.receiver;
  const fi_addr_t victim = survivor.peer(child.exchange(survivor));
  if (duel.is_connected) Send(survivor, victim, 0, {.flags = FI_DELIVERY_COMPLETE}).finish();
  survivor.pause();
  child.notify();
  child.wait();
  std::optional<Send> send;
  std::optional<Receive> receive;
  if (!duel.victim_sends) send.emplace(survivor, victim, duel.size);
  // A directed receive would dial, and make the survivor the caller.
  if (duel.victim_sends && duel.is_connected) receive.emplace(survivor, duel.size, Envelope{.from = victim});
  for (int turn = 0; turn < duel.turns; ++turn) {
    usleep(2000);  // An endpoint looks at its sockets by the clock.
    survivor.poll();
    child.notify();
    child.wait();
  }
  child.kill();
  const Stopwatch dead;
  survivor.resume();
  if (!send && !receive) receive.emplace(survivor, duel.size, Envelope{.from = victim});
  const Operation& operation = send ? static_cast<const Operation&>(*send) : *receive;
  doze_until([&] { return operation.done.load(); }, "a completion");
  check(dead.seconds() < kDeathIsSeenWithin, "the operation ended late");
  const int error = operation.entry.err;
  if (error == 0 && receive) receive->expect(duel.size, {.seed = 1});
  if (error != 0 && (duel.is_connected || error != FI_ECONNREFUSED)) operation.wait(FI_ECONNRESET);
  pair.transfer(kLarge, kLarge);
  return error != 0;
}

void kill_on_either_side(bool is_connected, size_t size, int most_turns) {
  for (const bool victim_sends : {false, true}) {
    int failures = 0;
    for (int turns = 0; turns <= most_turns; ++turns) {
      duel = {victim_sends, is_connected, size, turns};
      failures += kill_after_turns() ? 1 : 0;
    }
    check(failures > 0, "no kill came in time to fail an operation");
  }
}

enum class Reunion { kNewAddress, kItCalls, kInsertedAgain, kSameEntry };

Options service_options;

void replace_the_process(Reunion reunion) {
  const Case name("reunion %d", static_cast<int>(reunion));
  const uint32_t format = reunion == Reunion::kNewAddress ? FI_FORMAT_UNSPEC : FI_SOCKADDR_IN;
  service_options = {
      .address_format = format, .node = "127.0.0.1", .service = service_port(), .getinfo_flags = FI_SOURCE};
  Child child([](const Channel& parent) {
    Endpoint endpoint(service_options);
    parent.send_address(endpoint);
    Receive(endpoint, kSmall).wait();
    endpoint.pause();
    parent.notify();
    parent.sleep_until_closed();
  });
  Endpoint client({.address_format = format});
  fi_addr_t entry = client.peer(child.receive_address());
  Send(client, entry, kSmall).finish();
  child.wait();
  Send(client, entry, kSmall, {.tag = 1}).finish();
  const Send undelivered(client, entry, kSmall, {.tag = 2, .flags = FI_DELIVERY_COMPLETE});
  child.kill();

  // The client has not polled since, so its first dial meets the successor.
  Endpoint successor(service_options);
  const Receive first(successor, kLarge, {.ignore = kAnyTag});
  const Stopwatch dead;
  if (reunion == Reunion::kItCalls) flush(successor, client);
  undelivered.wait(FI_ECONNRESET);
  check(dead.seconds() < kDeathIsSeenWithin, "the send failed late");
  if (reunion == Reunion::kNewAddress) Send(client, entry, kSmall, {.tag = 3}).wait(FI_ECONNRESET);
  if (reunion == Reunion::kNewAddress || reunion == Reunion::kInsertedAgain) {
    if (reunion == Reunion::kInsertedAgain) check_ok(fi_av_remove(client.av(), &entry, 1, 0), "fi_av_remove");
    check_eq(fi_av_insert(client.av(), successor.address().bytes, 1, &entry, 0, nullptr), 1, "fi_av_insert");
  }
  Send fresh(client, entry, kLarge, {.tag = 4});
  first.expect(fresh);
}

}  // namespace

Test(death, every_operation_on_a_killed_peer_fails_within_2_s_after_its_last_messages) {
  use_manual_progress();
  with_ports_to_itself([](const Channel&) {
    on_each_link(outlive_a_killed_peer<false>);
    on_each_link(outlive_a_killed_peer<true>);
  });
}

Test(death, either_side_may_be_killed_at_any_turn_of_a_keyed_handshake) {
  use_manual_progress();
  const Variable timeout("FI_TETHER_TIMEOUT", "100ms");
  const Variable key("FI_TETHER_AUTH_KEY", "it makes the handshake longer");
  with_ports_to_itself([](const Channel&) { on_each_link([] { kill_on_either_side(false, kLarge, 4); }); });
}

Test(death, either_side_may_be_killed_in_the_middle_of_a_rendezvous) {
  use_manual_progress();
  with_ports_to_itself([](const Channel&) {
    for (const Configuration& way : {Configuration{kShm, "auto"},
                                     {kShm, "pipeline"},
                                     {kShm, "get"},
                                     {kTcp},
                                     {kVerbs, "pipeline"},
                                     {kVerbs, "get"}}) {
      if (is_tested(way.link)) run_in(way, [] { kill_on_either_side(true, 8 * kMiB, 2); });
    }
  });
}

Test(death, a_restarted_process_is_a_new_peer_and_gets_nothing_old) {
  use_manual_progress();
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      for (const Reunion reunion :
           {Reunion::kNewAddress, Reunion::kItCalls, Reunion::kInsertedAgain, Reunion::kSameEntry})
        replace_the_process(reunion);
    });
  });
}

Test(death, an_outage_longer_than_the_timeout_fails_busy_idle_and_unreached_peers_for_good) {
  const Variable timeout("FI_TETHER_TIMEOUT", "500ms");
  in_network_with(kPacketFilter, [](const Channel&) {
    run_in({kTcp}, [] {
      Pair busy(kEveryCap);
      Pair idle;
      const fi_addr_t peer = busy.sender.peer(busy.receiver);
      busy.flush();
      idle.flush();
      tether_ops(busy.sender.ep());
      const Receive awaited(idle.receiver, kSmall, {.from = idle.receiver.peer(idle.sender)});
      doze_for(0.1);  // The last acknowledgements pass.

      std::optional<Blackout> blackout(std::in_place);
      const Stopwatch dark;
      const Dependants dependants(busy.sender, peer);
      const Send unreached(idle.sender, busy.receiver, kSmall);
      dependants.expect(FI_ETIMEDOUT, "127.0.0.1:");
      check(dark.seconds() > 0.5, "the operations failed before the timeout");
      const fi_tether_event event = await_death(busy.sender, FI_ETIMEDOUT);
      unreached.wait(FI_ETIMEDOUT);
      doze_until([&] { return awaited.done.load(); }, "keep-alive probes to go unanswered");
      awaited.wait(FI_ETIMEDOUT);

      blackout.reset();
      check_dead(busy.sender, peer, FI_ETIMEDOUT, event.name);
      Send(busy.receiver, busy.sender, kLarge).wait_for_failure();
      flush(idle.sender, busy.receiver);
    });
  });
}

Test(death, a_peer_that_was_never_reached_fails_at_the_timeout_and_is_dialled_again) {
  const Variable timeout("FI_TETHER_TIMEOUT", "200ms");
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      Endpoint client(kEveryCap);
      fi_addr_t entry = FI_ADDR_NOTAVAIL;
      check_eq(fi_av_insertsvc(client.av(), "127.0.0.1", service_port(), &entry, 0, nullptr), 1,
               "fi_av_insertsvc");
      Receive(client, kSmall, {.from = entry}).wait(FI_ECONNREFUSED);
      const Stopwatch dialling;
      Dependants(client, entry).expect(FI_ECONNREFUSED, (std::string("127.0.0.1:") + service_port()).c_str());
      check(dialling.seconds() >= 0.19, "the operations failed before the timeout");
      check_eq(peer_status(client.ep(), entry).state, FI_TETHER_PEER_IDLE, "the state");

      Endpoint server({.node = "127.0.0.1", .service = service_port(), .getinfo_flags = FI_SOURCE});
      Send send(client, entry, kLarge, {.tag = 1});
      Receive(server, kLarge, {.ignore = kAnyTag}).expect(send);
    });
  });
}
