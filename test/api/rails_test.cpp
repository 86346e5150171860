// Long transfers between hosts that several networks join: how they are striped, and what a rail's failure
// costs.
#include <algorithm>
#include <array>
#include <cinttypes>
#include <csignal>

#include "harness/connection.hpp"
#include "harness/extension.hpp"
#include "harness/holed_buffer.hpp"
#include "harness/host.hpp"
#include "harness/hosts.hpp"
#include "harness/stream.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(rails);

namespace {

constexpr size_t kLongestUnstriped = 512 * kKiB;
constexpr size_t kStriped = 4 * kMiB + 5;
constexpr std::array kRailNames{"eth0", "eth1", "eth2"};
constexpr Options kOverRails{.caps = kAccessCaps | FI_DIRECTED_RECV};

constexpr Need kSwitchedRails{
    "ip, veth devices, bridges and routing rules", [] {
      return kHosts.is_met() &&
             shell_succeeds("ip link add span type bridge && ip rule add from 10.0.0.1 table 7");
    }};
constexpr Need kFilteredRails{"ip, veth devices and nft",
                              [] { return kHosts.is_met() && kPacketFilter.is_met(); }};
constexpr Need kShapedRails{
    "ip, veth devices, and tc with tbf", [] {
      return kHosts.is_met() &&
             shell_succeeds("tc qdisc add dev probe root tbf rate 1mbit burst 16k limit 16k");
    }};

// The default route makes a session begin on eth0.
struct ThreeRails : Hosts {
  ThreeRails() {
    for (size_t i = 0; i < kRailNames.size(); ++i) join_on(static_cast<int>(i), kRailNames[i]);
    ip("route add default via 10.0.0.~");
  }

  Variable any_interface{"FI_TETHER_IFACE", nullptr};
};

// Two endpoints with a link, which the near one has dialled.
struct RailEnds {
  explicit RailEnds(const Hosts& hosts) : RailEnds(hosts, nullptr, nullptr) {}
  RailEnds(const Hosts& hosts, const char* near_rails, const char* far_rails)
      : near(open(hosts.near, near_rails)), far(open(hosts.far, far_rails)) {
    flush(near, far);
  }

  static Endpoint open(const Host& host, const char* most_rails) {
    const Variable rails("FI_TETHER_RAILS", most_rails);
    return host.make<Endpoint>(kOverRails);
  }

  Endpoint near;
  Endpoint far;
};

void send_over_rails(Endpoint& from, Endpoint& to, const Layout& source = kStriped,
                     const Layout& target = kStriped) {
  const Receive receive(to, target);
  Send send(from, to, source);
  receive.expect(send);
}

// All zeros for an interface that has done nothing.
fi_tether_rail rail_named(fid_ep* endpoint, std::string_view name) {
  std::array<fi_tether_rail, 8> rails{};
  check(tether_ops(endpoint).get_rails(endpoint, rails.data(), rails.size()) >= 0, "get_rails failed");
  for (const fi_tether_rail& rail : rails) {
    if (rail.name == name) return rail;
  }
  return {};
}

using RailCounts = std::array<uint64_t, kRailNames.size()>;

RailCounts count_by_rail(fid_ep* endpoint, uint64_t fi_tether_rail::* counter) {
  RailCounts counts{};
  for (size_t i = 0; i < counts.size(); ++i) counts[i] = rail_named(endpoint, kRailNames[i]).*counter;
  return counts;
}

uint64_t sum_over_rails(fid_ep* endpoint, uint64_t fi_tether_rail::* counter) {
  uint64_t sum = 0;
  for (const uint64_t count : count_by_rail(endpoint, counter)) sum += count;
  return sum;
}

// The interfaces that explain_link names, the stream's own first. There are none while the stream is alone.
std::vector<std::string> open_rails(fid_ep* endpoint, fi_addr_t peer) {
  char text[1024] = "";
  if (tether_ops(endpoint).explain_link(endpoint, peer, text, sizeof text) < 0) return {};
  const std::string_view line = text;
  std::vector<std::string> names;
  for (size_t at = line.find("striped over "); (at = line.find("eth", at)) != std::string_view::npos; ++at)
    names.emplace_back(line.substr(at, 4));
  return names;
}

std::vector<std::string> open_rails(RailEnds& ends) {
  return open_rails(ends.near.ep(), ends.near.peer(ends.far));
}

// Rails open on demand, and a busy machine can make one look slow for a while, so this may take several
// tries.
void repeat_until_striped(fid_ep* source, fid_ep* target, auto&& transfer, Where where = Where::current()) {
  const auto has_used_every_rail = [&] {
    const RailCounts sent = count_by_rail(source, &fi_tether_rail::sent);
    const RailCounts received = count_by_rail(target, &fi_tether_rail::received);
    transfer();
    return std::ranges::equal(sent, count_by_rail(source, &fi_tether_rail::sent), std::less{}) &&
           std::ranges::equal(received, count_by_rail(target, &fi_tether_rail::received), std::less{});
  };
  const Stopwatch stopwatch;
  while (!has_used_every_rail()) check(stopwatch.seconds() < 45, "no transfer has used every rail", where);
}

void stripe_messages(Endpoint& from, Endpoint& to, const Layout& source = kStriped,
                     const Layout& target = kStriped) {
  repeat_until_striped(from.ep(), to.ep(), [&] { send_over_rails(from, to, source, target); });
}

void stripe_accesses(Endpoint& from, Endpoint& to, const Layout& layout) {
  Region region(to, {kStriped, 3});
  uint64_t seed = 0;
  repeat_until_striped(from.ep(), to.ep(), [&] {
    Access(from, to, layout, {region.all()}, {.kind = FI_WRITE, .seed = ++seed}).finish();
    flush(from, to);
    region.buffer.check_holds(seed, kStriped);
  });
  repeat_until_striped(to.ep(), from.ep(), [&] {
    region.buffer.fill(++seed);
    Access(from, to, layout, {region.all()}, {.kind = FI_READ, .seed = seed}).finish();
  });
}

Layout striped_segments() { return scattered({{kMiB + 1, 1}, {7, 5}, {2 * kMiB - 2, 33}, {kMiB - 1, 2}}); }

void stripe_with_no_settings(const Hosts& hosts) {
  RailEnds ends(hosts);
  for (const size_t size : {kSmall, kMiddling, kLarge, kLongestUnstriped}) {
    send_over_rails(ends.near, ends.far, size, size);
    send_over_rails(ends.far, ends.near, size, size);
  }
  progress_for();
  for (const Endpoint* end : {&ends.near, &ends.far})
    check_eq(sum_over_rails(end->ep(), &fi_tether_rail::opened), 0, "rails that short messages opened");

  // The side that did not dial receives first, and later the one that did.
  stripe_messages(ends.near, ends.far);
  stripe_messages(ends.far, ends.near);
  stripe_accesses(ends.near, ends.far, kStriped);
  const Case name("scattered");
  stripe_messages(ends.near, ends.far, striped_segments(), scattered({{3, 1}, {3 * kMiB, 7}, {kMiB + 2, 9}}));
  stripe_messages(ends.near, ends.far, striped_segments(), {3 * kMiB + 1, 13});
  stripe_accesses(ends.far, ends.near, striped_segments());
  check_eq(live_statistics(ends.near.ep()).reconnects, 0, "reconnects");
  check_eq(sum_over_rails(ends.near.ep(), &fi_tether_rail::lost), 0, "lost rails");
}

void stripe_under_faults(const Hosts& hosts) {
  const Case name("with faults");
  const Variable faults("FI_TETHER_FAULTS", "bulk=0.2,second_post=0.1,seed=1");
  const Variable retransmits("FI_TETHER_MAX_RETRANSMITS", "50");
  RailEnds ends(hosts);
  do {
    stripe_messages(ends.near, ends.far, striped_segments(), {3 * kMiB + 1, 13});
  } while (live_statistics(ends.far.ep()).retransmits == 0);
  stripe_accesses(ends.near, ends.far, kStriped);
}

void stripe_with_a_key(const Hosts& hosts) {
  const Case name("with a key");
  const Variable key("FI_TETHER_AUTH_KEY", "the key of one job and no other");
  RailEnds ends(hosts);
  stripe_messages(ends.near, ends.far);
}

void stripe_on_a_connection(const Hosts& hosts) {
  const Case name("FI_EP_MSG");
  auto client = hosts.near.make<Side>();
  auto server = hosts.far.make<Side>();
  establish(client, server, server.listen());
  server.listener.reset();
  repeat_until_striped(client.ep.get(), server.ep.get(), [&] { pass_message(client, server, kStriped); });
  repeat_until_striped(server.ep.get(), client.ep.get(), [&] { pass_message(server, client, kStriped); });
}

// The stream counts as one.
void check_rail_count(RailEnds& ends, size_t expected) {
  size_t most = 1;
  int rounds = 0;
  const Stopwatch stopwatch;
  while (most < expected || ++rounds <= 3) {
    check(stopwatch.seconds() < 45 || most == expected, "too few rails have opened");
    send_over_rails(ends.near, ends.far, kMiB, kMiB);
    send_over_rails(ends.far, ends.near, kMiB, kMiB);
    progress_for(0.005);
    most = std::max(most, open_rails(ends).size());
    check(most <= expected, "too many rails are open");
  }
  if (expected == 1)
    check_eq(sum_over_rails(ends.near.ep(), &fi_tether_rail::opened), 0, "rails that opened");
}

// One host has eth0 and eth1. On the other, one bridge takes both cables and has both addresses.
void join_two_nics_to_one(const Hosts& hosts, const Host& bridged, const std::string& number) {
  hosts.join_on(0, "eth0");
  hosts.join_on(1, "eth1");
  bridged.ip(
      "address flush dev eth0; address flush dev eth1; link add eth2 type bridge; link set eth2 addrgenmode "
      "none;"
      "link set eth0 master eth2; link set eth1 master eth2; link set eth2 up;"
      "address add 10.0.0." +
      number + "/24 dev eth2; address add 10.1.0." + number + "/24 dev eth2");
  doze_until(
      [&] {
        const Inside inside(bridged);
        return shell_succeeds("ip link show eth2 | grep -q 'state UP'");
      },
      "a carrier");
}

struct RailWiring {
  const char* name;
  void (*build)(const Hosts& hosts);
  size_t rails;
};

constexpr RailWiring kRailWirings[] = {
    {"two addresses on the dialler's one interface",
     [](const Hosts& hosts) { join_two_nics_to_one(hosts, hosts.near, "1"); }, 1},
    {"two addresses on the listener's one interface",
     [](const Hosts& hosts) { join_two_nics_to_one(hosts, hosts.far, "2"); }, 1},
    {"two NICs on one subnet, with source routing",
     [](const Hosts& hosts) {
       hosts.join("eth0");
       hosts.join("eth1");
       hosts.ip(
           "address add 10.0.0.@/24 dev eth0; address add 10.0.0.1@/24 dev eth1;"
           "route add 10.0.0.0/24 dev eth0 table 100; rule add from 10.0.0.@ table 100;"
           "route add 10.0.0.0/24 dev eth1 table 101; rule add from 10.0.0.1@ table 101");
     },
     2},
};

struct RailFault {
  void (*begin)(const Hosts& hosts, const std::string& rail);
  void (*end)(const Hosts& hosts, const std::string& rail);
};

constexpr RailFault kCutRail{
    [](const Hosts& hosts, const std::string& rail) { hosts.far.ip("link set " + rail + " down"); },
    [](const Hosts& hosts, const std::string& rail) { hosts.far.ip("link set " + rail + " up"); }};

constexpr RailFault kBlackholedRail{
    [](const Hosts& hosts, const std::string& rail) {
      for (const Host* host : {&hosts.near, &hosts.far}) {
        host->nft(
            "add table inet hole; add chain inet hole arrivals { type filter hook input priority 0; };"
            "add rule inet hole arrivals iifname " +
            rail + " drop");
      }
    },
    [](const Hosts& hosts, const std::string& /*rail*/) {
      for (const Host* host : {&hosts.near, &hosts.far}) host->nft("delete table inet hole");
    }};

void stream_through_faults(const RailFault& fault) {
  // An eighth of it passes before a silent path is noticed, and a new link has all of it to come.
  const Variable timeout("FI_TETHER_TIMEOUT", unless_slowed("4", "8"));
  const ThreeRails hosts;
  RailEnds ends(hosts);
  Stream near(ends.near, ends.near.peer(ends.far), Lengths::kOftenStriped);
  Stream far(ends.far, ends.far.peer(ends.near), Lengths::kOftenStriped);
  Traffic traffic{&near, &far};
  std::vector<std::string> spared(kRailNames.begin(), kRailNames.end());
  while (!spared.empty()) {
    std::vector<std::string> open;
    traffic.run_until([&] { return (open = open_rails(ends)).size() == kRailNames.size(); }, "every rail");
    // The stream's own rail comes first. The stream then moves, so the next is the one that it has not moved
    // to.
    const bool is_streams_turn = spared.size() == kRailNames.size();
    const auto other =
        std::ranges::find_if(spared, [&](const std::string& name) { return name != open.front(); });
    const std::string rail = is_streams_turn || other == spared.end() ? open.front() : *other;
    std::erase(spared, rail);
    const Case name("%s, with the stream on %s", rail.c_str(), open.front().c_str());

    fault.begin(hosts, rail);
    traffic.run_until([&] { return std::ranges::count(open_rails(ends), rail) == 0; }, "the rail's loss");
    traffic.advance(2);
    fault.end(hosts, rail);
    // Any bytes will do: on a busy machine a first piece may be slow, and the next trial seconds away.
    for (const auto counter : {&fi_tether_rail::sent, &fi_tether_rail::received}) {
      const uint64_t before = rail_named(near.ep(), rail).*counter;
      traffic.run_until([&] { return rail_named(near.ep(), rail).*counter > before; }, "the rail's return");
    }
  }
  traffic.finish();
  dprintf(STDOUT_FILENO, "%s, %" PRIu64 " lost rails, %" PRIu64 " reconnects\n", near.summary().c_str(),
          sum_over_rails(near.ep(), &fi_tether_rail::lost), live_statistics(near.ep()).reconnects);
}

constexpr size_t kHoledSize = 4 * kMiB;

void send_from_a_hole(Endpoint& from, Endpoint& to, size_t hole) {
  const Case name("a send with a hole at %zu", hole);
  const HoledBuffer source(kHoledSize, hole);
  const Receive receive(to, kHoledSize);
  Operation send;
  post([&] {
    const Inside inside(from.host());
    return try_send(from.ep(), from.peer(to), source.iov(), {}, &send);
  });
  send.wait(EFAULT);
  receive.wait(EFAULT);
}

// Tether copies the first bytes of a piece itself, which raises SIGSEGV as fi_tether(7) says, and a piece may
// begin anywhere. Such a try is rescued by mending the hole, and does not count.
void receive_into_a_hole(Endpoint& from, Endpoint& to, size_t hole) {
  const Case name("a receive with a hole at %zu", hole);
  static iovec mendable;
  struct sigaction mend{};
  mend.sa_handler = [](int) { mprotect(mendable.iov_base, mendable.iov_len, PROT_READ | PROT_WRITE); };
  mend.sa_flags = static_cast<int>(SA_RESETHAND);
  struct sigaction usual{};
  check_ok(sigaction(SIGSEGV, nullptr, &usual), "sigaction");
  const auto has_failed = [&] {
    const HoledBuffer target(kHoledSize, hole);
    mendable = target.iov().front();
    check_ok(sigaction(SIGSEGV, &mend, nullptr), "sigaction");
    Operation receive;
    check_ok(try_receive(to.ep(), target.iov(), {}, &receive), "posting the receive");
    const Send send(from, to, kHoledSize);
    progress_until([&] { return receive.done.load(); }, "the receive");
    const int error = receive.entry.err != 0 ? EFAULT : 0;
    receive.wait(error);
    send.wait(error);
    return error != 0;
  };
  progress_until(has_failed, "the kernel to meet the hole");
  check_ok(sigaction(SIGSEGV, &usual, nullptr), "sigaction");
}

// Far more than all rails have in flight.
constexpr size_t kNeverFinished = 32 * kMiB;

// The peer that is to close at its next turn learns that here.
std::atomic<bool>* is_time_to_leave = nullptr;

// Answers long messages until an empty one comes. Then it begins a transfer each way, and polls only when
// told to.
void leave_in_mid_transfer(const Channel& parent) {
  Endpoint endpoint(kOverRails);
  const fi_addr_t peer = endpoint.peer(parent.exchange(endpoint));
  while (Receive(endpoint, kStriped).wait().len > 0) Send(endpoint, peer, kStriped).finish();
  parent.wait();
  const Receive receive(endpoint, kNeverFinished);
  const Send send(endpoint, peer, kNeverFinished);
  endpoint.pause();
  parent.notify();
  for (parent.wait(); !*is_time_to_leave; parent.wait()) {
    endpoint.poll();
    parent.notify();
  }
  endpoint.close();
}

}  // namespace

Test(rails, long_messages_writes_and_reads_are_striped_and_short_ones_open_no_rail) {
  use_default_link_cap();
  in_network_with(kHosts, [](const Channel&) {
    const ThreeRails hosts;
    stripe_with_no_settings(hosts);
    stripe_under_faults(hosts);
    stripe_with_a_key(hosts);
    stripe_on_a_connection(hosts);
  });
}

Test(rails, there_is_one_for_each_interface_up_to_the_limit_of_either_side) {
  use_default_link_cap();
  in_network_with(kSwitchedRails, [](const Channel&) {
    const ThreeRails three;
    for (const size_t limit : {1U, 2U}) {
      const std::string text = std::to_string(limit);
      for (const bool is_dialler : {true, false}) {
        const Case name("FI_TETHER_RAILS=%zu for the %s", limit, is_dialler ? "dialler" : "listener");
        RailEnds ends(three, is_dialler ? text.c_str() : nullptr, is_dialler ? nullptr : text.c_str());
        check_rail_count(ends, limit);
      }
    }
    for (const RailWiring& wiring : kRailWirings) {
      const Case name("%s", wiring.name);
      const Hosts hosts;
      wiring.build(hosts);
      RailEnds ends(hosts);
      check_rail_count(ends, wiring.rails);
    }
  });
}

Test(rails, traffic_goes_on_while_each_is_cut_and_returns_to_it) {
  use_default_link_cap();
  in_network_with(kHosts, [](const Channel&) { stream_through_faults(kCutRail); });
}

Test(rails, traffic_goes_on_while_each_is_blackholed_and_returns_to_it) {
  use_default_link_cap();
  in_network_with(kFilteredRails, [](const Channel&) { stream_through_faults(kBlackholedRail); });
}

Test(rails, a_far_slower_one_loses_the_stream_and_carries_next_to_nothing) {
  use_default_link_cap();
  in_network_with(kShapedRails, [](const Channel&) {
    const ThreeRails hosts;
    for (const Host* host : {&hosts.near, &hosts.far})
      host->tc("qdisc add dev eth0 root tbf rate 8mbit burst 16k limit 256k");
    RailEnds ends(hosts);
    const Stopwatch stopwatch;
    for (std::vector<std::string> open; open.empty() || open.front() == "eth0"; open = open_rails(ends)) {
      check(stopwatch.seconds() < 45, "the stream has stayed on the slow rail");
      send_over_rails(ends.near, ends.far);
    }
    const fi_tether_stats statistics = live_statistics(ends.far.ep());
    check(statistics.rests > 0, "the stream did not begin on the slow rail");
    check_eq(statistics.reconnects, 0, "reconnects");

    constexpr size_t kTransfers = 10;
    const uint64_t before = rail_named(ends.far.ep(), "eth0").received;
    for (size_t i = 0; i < kTransfers; ++i) send_over_rails(ends.near, ends.far);
    const uint64_t share = rail_named(ends.far.ep(), "eth0").received - before;
    dprintf(STDOUT_FILENO, "the slow rail carried %" PRIu64 " of %zu bytes\n", share, kTransfers * kStriped);
    check(share < kTransfers * kStriped / 20, "the slow rail carried a twentieth or more");
  });
}

Test(rails, an_inaccessible_page_fails_its_transfer_alone) {
  use_default_link_cap();
  in_network_with(kHosts, [](const Channel&) {
    const ThreeRails hosts;
    RailEnds ends(hosts);
    stripe_messages(ends.near, ends.far);
    for (const size_t hole : {40 * kKiB, kHoledSize / 2 + 40 * kKiB, kHoledSize - HoledBuffer::kHoleSize}) {
      for (const auto fail_on_hole : {send_from_a_hole, receive_into_a_hole}) {
        fail_on_hole(ends.near, ends.far, hole);
        stripe_messages(ends.near, ends.far);
      }
    }
  });
}

Test(rails, a_peer_that_dies_or_closes_in_mid_transfer_fails_both_directions) {
  use_default_link_cap();
  use_manual_progress();
  in_network_with(kHosts, [](const Channel&) {
    const ThreeRails hosts;
    for (const int error : {FI_ECONNRESET, FI_ESHUTDOWN}) {
      const Case name("the peer %s", error == FI_ESHUTDOWN ? "closes" : "dies");
      is_time_to_leave = new (map_for_children(sizeof *is_time_to_leave)) std::atomic<bool>(false);
      auto child = hosts.far.make<Child>(leave_in_mid_transfer);
      auto endpoint = hosts.near.make<Endpoint>(kOverRails);
      const fi_addr_t peer = endpoint.peer(child.exchange(endpoint));
      progress_until(
          [&] {
            Send(endpoint, peer, kStriped).finish();
            Receive(endpoint, kStriped).wait();
            return open_rails(endpoint.ep(), peer).size() == kRailNames.size();
          },
          "every rail");
      Send(endpoint, peer, 0, {.flags = FI_DELIVERY_COMPLETE}).finish();
      child.notify();
      child.wait();
      const uint64_t received = sum_over_rails(endpoint.ep(), &fi_tether_rail::received);
      const Receive receive(endpoint, kNeverFinished);
      const Send send(endpoint, peer, kNeverFinished);
      // The two poll by turns, so that neither transfer can run ahead to its end.
      endpoint.pause();
      progress_until(
          [&] {
            child.notify();
            child.wait();
            endpoint.poll();
            return sum_over_rails(endpoint.ep(), &fi_tether_rail::received) > received;
          },
          "a first piece");
      endpoint.resume();
      if (error == FI_ESHUTDOWN) {
        *is_time_to_leave = true;
        child.notify();
      } else {
        child.kill();
      }
      receive.wait(error);
      send.wait(error);
      if (error == FI_ESHUTDOWN) child.join();
    }
  });
}
