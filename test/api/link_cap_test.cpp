// More peers than an endpoint may have links: idle links are closed, and resumed on demand.
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>

#include <cinttypes>
#include <cstring>
#include <deque>

#include "harness/extension.hpp"
#include "harness/host.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(link_cap);

namespace {

constexpr size_t kGroupsInCrowd = 4;

// What the children are told.
size_t members_per_group = 0;
std::atomic<uint64_t>* round_to_open = nullptr;  // Of the group that is forked next.

size_t descriptors_of_group(size_t members) { return 4 * members + 256; }

// Of the message that this member sends in this round. The hub's message to it has the next seed.
uint64_t seed_of_member(const Address& member, uint64_t round) {
  uint32_t id = 0;
  std::memcpy(&id, member.bytes + kAddressIdAt, sizeof id);
  return id + 2 * round + 1;
}

// A process whose endpoints share one CQ. In each round, every one of them takes a message from the hub and
// sends it one: as an answer, or first if the parent says so. Tags are the round's number.
void run_group_of_crowd(const Channel& parent) {
  limit_descriptors(descriptors_of_group(members_per_group));
  Endpoint first;
  std::vector<Owned<fid_ep>> others;
  std::vector<fid_ep*> members{first.ep()};
  while (members.size() < members_per_group) {
    fid_ep* opened = nullptr;
    check_ok(fi_endpoint(first.domain(), const_cast<fi_info*>(&first.info()), &opened, nullptr),
             "fi_endpoint");
    others.emplace_back(opened);
    check_ok(fi_ep_bind(opened, &first.av()->fid, 0), "binding the AV");
    check_ok(fi_ep_bind(opened, &first.cq()->fid, FI_TRANSMIT | FI_RECV), "binding the CQ");
    check_ok(fi_enable(opened), "fi_enable");
    members.push_back(opened);
  }
  for (fid_ep* member : members) parent.send_address(name_of(member));
  const fi_addr_t hub = first.peer(parent.receive_address());

  struct Exchange {
    Buffer in{kSmall};
    Buffer out{kSmall};
    Operation receive;
    Operation send;
    bool is_posted = false;
  };
  for (uint64_t round = 0;; ++round) {
    std::deque<Exchange> exchanges(members.size());
    for (size_t i = 0; i < members.size(); ++i)
      check_ok(try_receive(members[i], exchanges[i].in.iov(), {.tag = round}, &exchanges[i].receive),
               "posting a receive");
    size_t posted = 0;
    const auto has_posted_all = [&] {
      for (size_t i = 0; i < members.size(); ++i) {
        Exchange& exchange = exchanges[i];
        if (exchange.is_posted || (!exchange.receive.done && *round_to_open != round)) continue;
        exchange.out.fill(seed_of_member(name_of(members[i]), round));
        post([&] { return try_send(members[i], hub, exchange.out.iov(), {.tag = round}, &exchange.send); });
        exchange.is_posted = true;
        // A process of its own would follow each connect with its hello at once.
        if (++posted % 32 == 0) first.poll();
      }
      return posted == members.size();
    };
    // A round may be long, and the last never ends. The parent has the deadlines.
    for (; !has_posted_all(); usleep(1000)) first.poll();
    for (size_t i = 0; i < members.size(); ++i) {
      for (; !exchanges[i].send.done || !exchanges[i].receive.done; usleep(1000)) first.poll();
      exchanges[i].send.wait();
      check_eq(exchanges[i].receive.wait().len, kSmall, "len");
      exchanges[i].in.check_holds(seed_of_member(name_of(members[i]), round) + 1, kSmall);
    }
    parent.notify();
  }
}

enum class Opener { kHub, kCrowd };

// A hub in this process, and its peers in others.
class Crowd {
 public:
  explicit Crowd(size_t size) {
    members_per_group = size / kGroupsInCrowd;
    for (size_t i = 0; i < kGroupsInCrowd; ++i) {
      round_to_open = new (map_for_children(sizeof *round_to_open)) std::atomic<uint64_t>(UINT64_MAX);
      rounds_to_open_.push_back(round_to_open);
      groups_.emplace_back(run_group_of_crowd);
    }
    for (const Child& group : groups_) {
      for (size_t i = 0; i < members_per_group; ++i) addresses_.push_back(group.receive_address());
    }
  }

  // The hub comes to know one more group.
  void introduce_group(Endpoint& hub) {
    const Address* const members = &addresses_[rounds_.size() * members_per_group];
    for (size_t i = 0; i < members_per_group; ++i)
      check_eq(fi_av_insert(hub.av(), members[i].bytes, 1, nullptr, 0, nullptr), 1, "fi_av_insert");
    groups_[rounds_.size()].send_address(hub);
    rounds_.push_back(0);
  }

  void introduce_all(Endpoint& hub) {
    while (rounds_.size() < groups_.size()) introduce_group(hub);
  }

  // A message each way between the hub and every peer that it knows. The opener's are all posted at once.
  void exchange(Endpoint& hub, Opener opener) {
    const Case name("the %s first", opener == Opener::kHub ? "hub" : "peers");
    const size_t peers = rounds_.size() * members_per_group;
    std::deque<Send> sends;
    std::deque<Receive> receives;
    const auto send_to = [&](fi_addr_t peer) {
      sends.emplace_back(hub, peer, kSmall, Envelope{.tag = round_of(peer), .seed = seed_of(peer) + 1});
    };
    while (receives.size() < peers) receives.emplace_back(hub, kSmall, Envelope{.ignore = kAnyTag});
    if (opener == Opener::kHub) {
      for (fi_addr_t peer = 0; peer < peers; ++peer) send_to(peer);
    } else {
      for (size_t i = 0; i < rounds_.size(); ++i) *rounds_to_open_[i] = rounds_[i];
    }
    std::vector<bool> has_sent(peers);
    for (const Receive& receive : receives) {
      receive.wait();
      const fi_addr_t peer = receive.source;
      check(peer < peers && !has_sent[peer], "a message has a wrong source, or came twice");
      has_sent[peer] = true;
      receive.expect(kSmall, {.tag = round_of(peer), .seed = seed_of(peer)});
      if (opener == Opener::kCrowd) send_to(peer);
    }
    for (Send& send : sends) send.finish();
    for (size_t i = 0; i < rounds_.size(); ++i) {
      groups_[i].wait();
      ++rounds_[i];
    }
  }

 private:
  [[nodiscard]] uint64_t round_of(size_t peer) const { return rounds_[peer / members_per_group]; }
  [[nodiscard]] uint64_t seed_of(size_t peer) const {
    return seed_of_member(addresses_[peer], round_of(peer));
  }

  std::deque<Child> groups_;
  std::vector<std::atomic<uint64_t>*> rounds_to_open_;
  std::vector<Address> addresses_;
  std::vector<uint64_t> rounds_;  // That each group which the hub knows has done.
};

const size_t kThousandsOfPeers = unless_slowed<size_t>(5000, 400);
const size_t kUsualDescriptorLimit = unless_slowed<size_t>(1024, 256);

int64_t resident_after_trim() {
  malloc_trim(0);
  return Footprint::now().resident;
}

void exchange_with_thousands() {
  Crowd crowd(kThousandsOfPeers);
  limit_descriptors(kUsualDescriptorLimit);
  Endpoint hub;
  const int64_t base = resident_after_trim();
  crowd.introduce_group(hub);
  crowd.exchange(hub, Opener::kCrowd);
  const int64_t each_of_few = (resident_after_trim() - base) / static_cast<int64_t>(members_per_group);
  crowd.introduce_all(hub);
  int64_t descriptors = 0;
  for (const Opener opener : {Opener::kHub, Opener::kCrowd, Opener::kHub}) {
    crowd.exchange(hub, opener);
    descriptors = std::max(descriptors, Footprint::now().descriptors);
  }
  const int64_t each_of_all = (resident_after_trim() - base) / static_cast<int64_t>(kThousandsOfPeers);
  const Statistics statistics = hub.close();
  print_figure("%zu peers, %" PRId64 " descriptors after a round, %" PRIu64 " rests", kThousandsOfPeers,
               descriptors, statistics.rests);
  check_eq(statistics.peers, kThousandsOfPeers, "peers");
  check_eq(statistics.reconnects, 0, "reconnects");
  check(std::cmp_less(descriptors, kUsualDescriptorLimit), "the descriptors ran out");
  if (is_slowed()) return;
  print_figure("a peer costs %" PRId64 " bytes among %zu, and %" PRId64 " among %zu", each_of_few,
               members_per_group, each_of_all, kThousandsOfPeers);
  check(each_of_all <= each_of_few + each_of_few / 4, "a peer costs more among all than among a quarter");
}

// Gives the hub's links.
std::string exchange_with_few_descriptors(size_t limit, size_t held_by_program) {
  Crowd crowd(240);
  limit_descriptors(limit);
  Endpoint hub;
  for (size_t i = 0; i < held_by_program; ++i)
    check(open("/dev/null", O_RDONLY) >= 0, "cannot open /dev/null");
  crowd.introduce_all(hub);
  for (const Opener opener : {Opener::kHub, Opener::kCrowd}) crowd.exchange(hub, opener);
  return hub.close().links;
}

constexpr Options kCappedOptions{.caps = kAccessCaps | FI_DIRECTED_RECV | FI_SOURCE};

// An endpoint that may have two links, and enough peers to take both from any other.
struct CappedHub {
  CappedHub() { tether_ops(hub.ep()); }

  static Endpoint open_capped() {
    const Variable cap("FI_TETHER_MAX_LINKS", "2");
    return Endpoint(kCappedOptions);
  }

  [[nodiscard]] fi_tether_state state_of(fi_addr_t peer) const { return peer_status(hub.ep(), peer).state; }

  void put_to_rest(fi_addr_t peer, Where where = Where::current()) {
    const auto is_crowded_out = [&] {
      std::deque<Receive> receives;
      std::deque<Send> sends;
      for (Endpoint& rival : rivals) {
        receives.emplace_back(rival, kSmall);
        sends.emplace_back(hub, rival, kSmall);
      }
      for (size_t i = 0; i < sends.size(); ++i) receives[i].expect(sends[i]);
      return state_of(peer) == FI_TETHER_PEER_IDLE;
    };
    progress_until(is_crowded_out, "the link to be closed", where);
  }

  void check_nothing_reported(const Endpoint& peer) const {
    for (const Endpoint* end : {&hub, &peer}) {
      check_no_event(end->ep());
      check_eq(live_statistics(end->ep()).reconnects, 0, "reconnects");
      check(live_statistics(end->ep()).rests > 0, "no rest was counted");
    }
  }

  Endpoint hub = open_capped();
  Endpoint rivals[4];
};

void close_the_idlest() {
  CappedHub capped;
  Endpoint& hub = capped.hub;
  auto& [older, idlest, newcomer, unused] = capped.rivals;
  tether_ops(idlest.ep());
  for (Endpoint* peer : {&older, &idlest, &older, &newcomer}) {
    const Receive receive(*peer, kSmall);
    Send send(hub, *peer, kSmall, {.flags = FI_DELIVERY_COMPLETE});
    receive.expect(send);
    flush(*peer, hub);
    doze_for(0.12);  // A link knows when it was used only to within the delay of an acknowledgement.
  }

  await_state(hub.ep(), hub.peer(idlest), FI_TETHER_PEER_IDLE);
  await_state(idlest.ep(), idlest.peer(hub), FI_TETHER_PEER_IDLE);
  for (const Endpoint* peer : {&older, &newcomer})
    check_eq(capped.state_of(hub.peer(*peer)), FI_TETHER_PEER_CONNECTED,
             "the state of a peer that was used later");
  check_eq(live_statistics(hub.ep()).rests, 1, "rests");
  flush(hub, idlest);
  capped.check_nothing_reported(idlest);
}

void wake_from_either_side() {
  CappedHub capped;
  Endpoint& hub = capped.hub;
  Endpoint peer(kCappedOptions);
  tether_ops(peer.ep());
  const fi_addr_t entry = hub.peer(peer);
  flush(hub, peer);
  capped.put_to_rest(entry);
  flush(peer, hub);

  for (const auto& [from, to] : {std::pair(&hub, &peer), std::pair(&peer, &hub)}) {
    const Case name("from the %s", from == &hub ? "hub" : "peer");
    Send send(*from, *to, 2 * kMiB);
    flush(*from, *to);
    capped.put_to_rest(entry);
    Receive(*to, 2 * kMiB).expect(send);

    const Region region(*to, kLarge);
    for (const uint64_t kind : {FI_WRITE, FI_READ}) {
      capped.put_to_rest(entry);
      Access(*from, *to, kLarge, {region.all()}, {.kind = kind, .seed = 5}).finish();
    }
  }
  capped.check_nothing_reported(peer);
}

// No receive is posted until all is sent, so each link rests with messages of every protocol unmatched.
void keep_order_across_rests() {
  constexpr size_t kSizes[] = {kSmall, kLarge, 0, kMiddling, 4 * kKiB};
  constexpr uint64_t kMessages = 10;
  CappedHub capped;
  Endpoint& hub = capped.hub;
  std::deque<Send> sends;
  for (uint64_t tag = 0; tag < kMessages; ++tag) {
    for (Endpoint& peer : capped.rivals) {
      sends.emplace_back(hub, peer, kSizes[tag % std::size(kSizes)], Envelope{.tag = tag});
      sends.emplace_back(peer, hub, kSizes[tag % std::size(kSizes)], Envelope{.tag = tag});
      if (tag % 2 == 1) flush(hub, peer);
    }
  }
  auto send = sends.begin();
  for (uint64_t tag = 0; tag < kMessages; ++tag) {
    for (Endpoint& peer : capped.rivals) {
      Receive(peer, kLarge, {.ignore = kAnyTag}).expect(*send++);
      Receive(hub, kLarge, {.ignore = kAnyTag, .from = hub.peer(peer)}).expect(*send++);
    }
  }
  check(live_statistics(hub.ep()).rests >= kMessages, "links were seldom closed");
  check_no_event(hub.ep());
}

void greet_and_close_when_told(const Channel& parent) {
  Endpoint endpoint;
  Send(endpoint, endpoint.peer(parent.exchange(endpoint)), 0).finish();
  parent.wait();
}

void lose_resting_peers() {
  Child victim(greet_and_close_when_told);
  Child leaver(greet_and_close_when_told);
  CappedHub capped;
  Endpoint& hub = capped.hub;
  const auto meet = [&](const Child& child) {
    const fi_addr_t peer = hub.peer(child.exchange(hub));
    Receive(hub, 0, {.from = peer}).wait();
    return peer;
  };

  const fi_addr_t closed = meet(leaver);
  capped.put_to_rest(closed);
  leaver.notify();
  leaver.join();
  check_eq(expect_event(hub.ep(), FI_TETHER_EVENT_PEER_CLOSED).addr, closed, "the peer that closed");
  check_eq(capped.state_of(closed), FI_TETHER_PEER_CLOSED, "the state");
  Send(hub, closed, kLarge).wait(FI_ESHUTDOWN);

  const fi_addr_t dead = meet(victim);
  const Receive receive(hub, kSmall, {.from = dead});
  capped.put_to_rest(dead);
  victim.kill();
  doze_until([&] { return receive.done.load(); }, "the death to be noticed");
  receive.wait(FI_ECONNRESET);
  check_eq(capped.state_of(dead), FI_TETHER_PEER_DEAD, "the state");
}

}  // namespace

// In a network namespace, so that its thousands of ports are taken from no other test.
Test(link_cap, one_endpoint_exchanges_messages_with_5000_peers_within_1024_descriptors) {
  skip_unless_tested(kTcp);
  use_default_link_cap();
  rlimit limit{};
  check_ok(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  if (limit.rlim_max < descriptors_of_group(kThousandsOfPeers / kGroupsInCrowd))
    skip("the hard limit on descriptors is too low for the peers");
  in_namespaces(CLONE_NEWNET, [](const Channel&) {});  // It skips the test if there can be none.
  // Each wait of the child has a deadline, so the whole of it needs none.
  Child child([](const Channel&) { run_in({kTcp}, exchange_with_thousands); }, CLONE_NEWNET);
  child.sleep_until_closed();
  child.join();
}

Test(link_cap, few_descriptors_are_enough_if_the_program_holds_most_or_the_peers_are_local) {
  skip_unless_tested(kTcp);
  skip_unless_tested(kShm);
  use_default_link_cap();
  Child([](const Channel&) {
    const Case name("the program holds most");
    run_in({kTcp}, [] { exchange_with_few_descriptors(512, 350); });
  }).join();
  Child([](const Channel&) {
    const Case name("local peers");
    const Variable links("FI_TETHER_LINKS", "shm,tcp");
    check_text(exchange_with_few_descriptors(128, 0), "shm,tcp");
  }).join();
}

Test(link_cap, the_idlest_link_is_closed_unnoticed_and_either_side_resumes_it) {
  skip_unless_tested(kTcp);
  use_default_link_cap();
  for (const Body body : {close_the_idlest, wake_from_either_side, keep_order_across_rests})
    run_in({kTcp}, body);
}

Test(link_cap, a_resting_peer_that_closes_or_dies_is_told_apart) {
  skip_unless_tested(kTcp);
  use_default_link_cap();
  with_ports_to_itself([](const Channel&) { run_in({kTcp}, lose_resting_peers); });
}
