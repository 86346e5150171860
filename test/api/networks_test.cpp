// Networks as they really are: with bridges, routing rules, firewalls, sandboxes and older kernels.
#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <deque>
#include <fstream>

#include "harness/connection.hpp"
#include "harness/extension.hpp"
#include "harness/filter.hpp"
#include "harness/hosts.hpp"
#include "harness/stream.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(networks);

namespace {

constexpr uint32_t kNativeAndSockaddr[] = {FI_FORMAT_UNSPEC, FI_SOCKADDR};

constexpr Need kRoutedHosts{"ip, veth devices, bridges, routing rules and IPv6", [] {
                              return shell_succeeds(
                                  "ip link add probe type veth && ip link add span type bridge && "
                                  "ip rule add from 10.0.0.1 table 7 && ip address add fe80::1/64 dev probe");
                            }};
constexpr Need kFilteredHosts{"ip, veth devices, and nft with sets and numgen", [] {
                                return kHosts.is_met() &&
                                       shell_succeeds(
                                           "nft 'add table inet t; add set inet t s { type inet_service; }; "
                                           "add chain inet t c; "
                                           "add rule inet t c numgen inc mod 9 0 add @s { tcp sport }'");
                              }};

bool set_ephemeral_ports(const char* range) {
  return (std::ofstream("/proc/sys/net/ipv4/ip_local_port_range") << range << std::flush).good();
}

constexpr Need kEphemeralRange{"a writable /proc/sys/net", [] { return set_ephemeral_ports("40000 40000"); }};

// Two hosts, and what must hold of the connections between them.
struct NetworkCase {
  const char* name;
  void (*build)(const Hosts& hosts);
  std::vector<std::string> ends;     // Every connection runs between these IPs. The far host gives the first.
  const char* interfaces = nullptr;  // FI_TETHER_IFACE
  const char* far_source = nullptr;
};

// The local IP of each connected TCP socket of this process, on whichever host.
std::vector<std::string> connected_ips() {
  constexpr int kMostDescriptors = 512;
  std::vector<std::string> ips;
  for (int fd = 0; fd < kMostDescriptors; ++fd) {
    sockaddr_in6 end{};
    auto* const address = reinterpret_cast<sockaddr*>(&end);
    socklen_t length = sizeof end;
    if (getpeername(fd, address, &length) != 0 || address->sa_family == AF_UNIX) continue;
    if (getsockname(fd, address, &length) != 0) continue;
    char text[NI_MAXHOST];
    if (address->sa_family == AF_INET6) end.sin6_scope_id = 0;
    if (getnameinfo(address, length, text, sizeof text, nullptr, 0, NI_NUMERICHOST) == 0)
      ips.emplace_back(text);
  }
  return ips;
}

void check_connected_only_at(const std::vector<std::string>& allowed) {
  const std::vector<std::string> ips = connected_ips();
  check(ips.size() >= 2, "no TCP connection is open");
  for (const std::string& ip : ips) {
    if (std::ranges::count(allowed, ip) == 0) fail("a connection has an end at " + ip);
  }
}

void check_only_link(const Stream& stream, fi_tether_link link) {
  const uint64_t frames = live_statistics(stream.ep(), link).frames;
  check(frames > 0, "nothing went over the expected link");
  check_eq(live_statistics(stream.ep(), link == FI_TETHER_LINK_TCP ? FI_TETHER_LINK_SHM : FI_TETHER_LINK_TCP)
               .frames,
           0, "frames over another link");
}

void stream_through_a_reset(Stream& near, Stream& far, const std::vector<std::string>& ends) {
  Traffic traffic{&near, &far};
  traffic.advance(1);
  check_connected_only_at(ends);
  const uint64_t reconnects = live_statistics(near.ep()).reconnects;
  {
    const Inside inside(near.host());
    cut_link(near.ep(), near.peer());
  }
  traffic.run_until([&] { return live_statistics(near.ep()).reconnects > reconnects; }, "a new link");
  traffic.advance(1);
  check_connected_only_at(ends);
  traffic.finish();
  for (const Stream* stream : {&near, &far}) check_only_link(*stream, FI_TETHER_LINK_TCP);
}

Options streaming_at(uint32_t format, fi_ep_type type = FI_EP_RDM, const char* source = nullptr) {
  return {.caps = kAccessCaps,
          .address_format = format,
          .node = source,
          .getinfo_flags = source != nullptr ? FI_SOURCE : 0,
          .type = type};
}

void check_gives(const Endpoint& endpoint, const std::string& ip) {
  char text[512];
  size_t size = sizeof text;
  check_contains(fi_av_straddr(endpoint.av(), endpoint.address().bytes, text, &size), ip.c_str());
}

void cross_by_rdm(const Hosts& hosts, const NetworkCase& network, uint32_t format) {
  const Case name("FI_EP_RDM, address format %u", format);
  auto near = hosts.near.make<Endpoint>(streaming_at(format));
  auto far = hosts.far.make<Endpoint>(streaming_at(format, FI_EP_RDM, network.far_source));
  check_gives(far, network.ends.front());
  Stream from_near(near, near.peer(far));
  Stream from_far(far, far.peer(near));
  stream_through_a_reset(from_near, from_far, network.ends);
}

// With the passive endpoint closed, only the resume port can take the call after the reset.
void cross_by_connection(const Hosts& hosts, const NetworkCase& network, uint32_t format) {
  const Case name("FI_EP_MSG, address format %u", format);
  auto client = hosts.near.make<Side>(streaming_at(format, FI_EP_MSG));
  auto server = hosts.far.make<Side>(streaming_at(format, FI_EP_MSG, network.far_source));
  establish(client, server, server.listen());
  server.listener.reset();
  Stream from_near(client.domain, client.ep.get(), client.cq.get(), FI_ADDR_UNSPEC);
  Stream from_far(server.domain, server.ep.get(), server.cq.get(), FI_ADDR_UNSPEC);
  stream_through_a_reset(from_near, from_far, network.ends);
}

void cross_in_every_way(const NetworkCase& network) {
  const Case name("%s", network.name);
  const Variable interfaces("FI_TETHER_IFACE", network.interfaces);
  const Hosts hosts;
  network.build(hosts);
  for (const uint32_t format : kNativeAndSockaddr) {
    cross_by_rdm(hosts, network, format);
    cross_by_connection(hosts, network, format);
  }
}

void join_plainly(const Hosts& hosts) { hosts.join_on(0, "eth0"); }

NetworkCase plain_network(const char* name, void (*build)(const Hosts&), const char* interfaces = nullptr) {
  return {name, build, {"10.0.0.2", "10.0.0.1"}, interfaces};
}

// Each has a carrier, as a bridge has that never had a port, and the same address on both hosts.
void add_container_bridges(const Hosts& hosts, const std::string& before_number, const std::string& after) {
  std::string batch;
  for (int number = 17; number < 17 + 11; ++number) {
    const std::string name = "br" + std::to_string(number);
    batch.append("link add ").append(name).append(" type bridge; link set ").append(name);
    batch.append(" addrgenmode none; link set ")
        .append(name)
        .append(" up; address add ")
        .append(before_number);
    batch.append(std::to_string(number)).append(after).append(" dev ").append(name).append(";");
  }
  hosts.ip(batch);
}

// The main table has a route to the subnet only if `main_route` adds one.
void route_by_source(const Hosts& hosts, const std::string& main_route) {
  hosts.join("eth0");
  hosts.join("eth1");
  hosts.ip(
      "address add 10.0.0.@/24 dev eth0 noprefixroute; address add 10.0.0.1@/24 dev eth1 noprefixroute;"
      "route add 10.0.0.0/24 dev eth0 table 100; rule add from 10.0.0.@ table 100;"
      "route add 10.0.0.0/24 dev eth1 table 101; rule add from 10.0.0.1@ table 101;" +
      main_route);
}

// The management network works too, and would be chosen for its default route.
void name_nics_differently(const Hosts& hosts) {
  hosts.join_on(9, "mgmt0", "mgmt1");
  hosts.join_on(0, "ens5", "eno1");
  hosts.ip("route add default via 10.9.0.~");
}

std::vector<NetworkCase> untidy_networks() {
  return {
      plain_network("11 container bridges before the interface of the default route",
                    [](const Hosts& hosts) {
                      add_container_bridges(hosts, "172.", ".0.1/16");
                      join_plainly(hosts);
                      hosts.ip("route add default via 10.0.0.~");
                    }),
      plain_network("11 container bridges, and no default route",
                    [](const Hosts& hosts) {
                      add_container_bridges(hosts, "172.", ".0.1/16");
                      join_plainly(hosts);
                    }),
      {"the only address on lo",
       [](const Hosts& hosts) {
         hosts.join("eth0");
         hosts.ip("address add 10.255.0.@/32 dev lo; route add 10.255.0.~ dev eth0");
       },
       {"10.255.0.2", "10.255.0.1"}},
      {"the routable address on lo, and one for the uplink alone",
       [](const Hosts& hosts) {
         hosts.join("eth0");
         hosts.ip(
             "address add 10.255.0.@/32 dev lo; address add 10.@.0.0/31 dev eth0;"
             "route add default dev eth0 src 10.255.0.@");
       },
       {"10.255.0.2", "10.255.0.1"}},
      {"source routing, and no other route",
       [](const Hosts& hosts) { route_by_source(hosts, ""); },
       {"10.0.0.12", "10.0.0.11"},
       "eth1"},
      {"source routing, and a main route by the other NIC",
       [](const Hosts& hosts) { route_by_source(hosts, "route add 10.0.0.0/24 dev eth0"); },
       {"10.0.0.12", "10.0.0.11"},
       "eth1"},
      {"source routing, no other route, and no settings",
       [](const Hosts& hosts) { route_by_source(hosts, ""); },
       {"10.0.0.2", "10.0.0.1", "10.0.0.12", "10.0.0.11"}},
      {"only link-local IPv6",
       [](const Hosts& hosts) {
         hosts.join("eth0");
         hosts.ip("address add fe80::@/64 dev eth0 nodad");
       },
       {"fe80::2", "fe80::1"}},
      {"only link-local IPv6, on container bridges too",
       [](const Hosts& hosts) {
         add_container_bridges(hosts, "fe80::", ":@/64 nodad");
         hosts.join("eth0");
         hosts.ip("address add fe80::@/64 dev eth0 nodad");
       },
       {"fe80::2", "fe80::1"}},
      {"only link-local IPv6, beside the IPv4 addresses of container bridges",
       [](const Hosts& hosts) {
         add_container_bridges(hosts, "172.", ".0.1/16");
         hosts.join("eth0");
         hosts.ip("address add fe80::@/64 dev eth0 nodad");
       },
       {"fe80::2", "fe80::1"}},
      plain_network("different NIC names, and a subnet", name_nics_differently, "10.0.0.0/16"),
      plain_network("different NIC names, and a pattern", name_nics_differently, "ib*,en*"),
      plain_network("different NIC names, and exclusions", name_nics_differently, "^mgmt0,mgmt1"),
      {"a floating address as the source",
       [](const Hosts& hosts) {
         join_plainly(hosts);
         hosts.far.ip("address add 10.0.0.100/24 dev eth0");
       },
       {"10.0.0.100", "10.0.0.2", "10.0.0.1"},
       nullptr,
       "10.0.0.100"},
  };
}

void filter_arrivals(const Hosts& hosts, const std::string& rules) {
  for (const Host* host : {&hosts.near, &hosts.far}) {
    host->nft("add table inet wall; add chain inet wall in { type filter hook input priority 0; };" + rules);
  }
}

void check_range_is_full(const StderrCapture& log, const char* range) {
  check_contains(log.so_far(),
                 (std::string("every port of FI_TETHER_PORTS=") + range + " is in use").c_str());
}

void deny_netlink() {
  Filter filter;
  filter.add(SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), {{0, SCMP_CMP_EQ, AF_NETLINK, 0}});
  filter.load();
}

// With an error of 0, the call succeeds and has no effect.
void answer_user_timeout_with(int error) {
  Filter filter;
  filter.add(SCMP_ACT_ERRNO(static_cast<uint32_t>(error)), SCMP_SYS(setsockopt),
             {{1, SCMP_CMP_EQ, IPPROTO_TCP, 0}, {2, SCMP_CMP_EQ, TCP_USER_TIMEOUT, 0}});
  filter.load();
}

// No reset applies here: a link over shared memory ends only with its process.
void stream_within(const Host& host) {
  const Variable interfaces("FI_TETHER_IFACE", nullptr);
  const Inside inside(host);
  for (const uint32_t format : kNativeAndSockaddr) {
    const Case name("one host, address format %u", format);
    Pair pair(streaming_at(format));
    Stream near(pair.sender, pair.sender.peer(pair.receiver));
    Stream far(pair.receiver, pair.receiver.peer(pair.sender));
    Traffic traffic{&near, &far};
    traffic.advance(1);
    traffic.finish();
    for (const Stream* stream : {&near, &far}) check_only_link(*stream, FI_TETHER_LINK_SHM);

    Side client(streaming_at(format, FI_EP_MSG));
    Side server(streaming_at(format, FI_EP_MSG));
    establish(client, server, server.listen());
    check(live_statistics(client.ep.get(), FI_TETHER_LINK_SHM).frames > 0, "nothing went over shm");
  }
}

// A filter lasts as long as its process, so this is for a child.
void work_in_a_sandbox(const char* restriction, void (*restrict_process)()) {
  const Case name("%s", restriction);
  const Hosts hosts;
  join_plainly(hosts);
  restrict_process();
  stream_within(hosts.near);
  for (const char* value : {"", "eth0"}) {
    const Variable interfaces("FI_TETHER_IFACE", value);
    const Case setting("FI_TETHER_IFACE=%s", value);
    for (const uint32_t format : kNativeAndSockaddr) cross_by_rdm(hosts, plain_network("", nullptr), format);
  }
}

// Without SO_REUSEADDR, so that a socket in TIME_WAIT is in the way too.
bool can_bind_loopback(uint16_t port) {
  const sockaddr_in place{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  if (fd < 0) fail("cannot open a socket");
  const bool is_bound = bind(fd, reinterpret_cast<const sockaddr*>(&place), sizeof place) == 0;
  close(fd);
  return is_bound;
}

// While the server's port is the only ephemeral one, every call of the client meets itself.
void await_a_server_in_the_ephemeral_range(uint32_t format) {
  const Case name("address format %u", format);
  const Host host;
  const Inside inside(host);
  Options options = streaming_at(format, FI_EP_RDM, "127.0.0.1");
  options.service = "20000";
  Endpoint client(options);
  check(set_ephemeral_ports("40000 40000"), "cannot narrow the ephemeral ports");
  fi_addr_t entry = FI_ADDR_NOTAVAIL;
  check_eq(fi_av_insertsvc(client.av(), "127.0.0.1", "40000", &entry, 0, nullptr), 1, "fi_av_insertsvc");
  Send early(client, entry, kSmall);
  for (int round = 0; round < 5; ++round) {
    progress_for(0.004);
    check(can_bind_loopback(40000), "the client holds the server's port");
  }
  options.service = "40000";
  Endpoint server(options);
  check(set_ephemeral_ports("40000 40999"), "cannot widen the ephemeral ports");
  Receive(server, kSmall).expect(early);
  Stream from_client(client, entry);
  Stream from_server(server, server.peer(client));
  stream_through_a_reset(from_client, from_server, {"127.0.0.1"});
}

// Each host drops for good the port from which its first call came, so the kernel's own retries are in vain.
void outlive_a_lost_syn(uint32_t format) {
  const Variable interfaces("FI_TETHER_IFACE", nullptr);
  const Hosts hosts;
  join_plainly(hosts);
  filter_arrivals(hosts,
                  "add set inet wall doomed { type inet_service; };"
                  "add rule inet wall in tcp flags == syn numgen inc mod 1000000 0 add @doomed { tcp sport };"
                  "add rule inet wall in tcp flags == syn tcp sport @doomed drop");
  answer_user_timeout_with(0);
  cross_by_rdm(hosts, plain_network("", nullptr), format);
  hosts.far.run("nft list set inet wall doomed | grep -q elements");
}

}  // namespace

Test(networks, hosts_on_untidy_networks_connect_and_resume) {
  skip_unless_tested(kTcp);
  in_network_with(kRoutedHosts, [](const Channel&) {
    for (const NetworkCase& network : untidy_networks()) cross_in_every_way(network);
  });
}

Test(networks, every_listener_keeps_to_the_range_of_ports_and_a_full_one_is_named) {
  skip_unless_tested(kTcp);
  in_network_with(kFilteredHosts, [](const Channel&) {
    const Variable opened("FI_TETHER_PORTS", "20100-20200");
    cross_in_every_way(plain_network("a firewall that opens 101 ports", [](const Hosts& hosts) {
      join_plainly(hosts);
      filter_arrivals(hosts, "add rule inet wall in tcp flags == syn tcp dport != 20100-20200 drop");
    }));

    const Variable links("FI_TETHER_LINKS", "tcp");
    for (const uint32_t format : kNativeAndSockaddr) {
      const Case name("a full range, address format %u", format);
      // The ranges differ, since a warning is not repeated.
      const std::string first = std::to_string(21000 + 10 * format);
      const std::string range = first + "-" + std::to_string(21001 + 10 * format);
      const Variable narrow("FI_TETHER_PORTS", range.c_str());
      Pair takes_both({.address_format = format});
      const Domain domain({.address_format = format});
      fid_ep* third = nullptr;
      StderrCapture log;
      const int result = fi_endpoint(domain.domain.get(), domain.info.get(), &third, nullptr);
      log.finish();
      check_eq(result, -FI_EADDRINUSE, "a third endpoint");
      check_range_is_full(log, range.c_str());
      takes_both.receiver.close();
      const Endpoint takes_the_freed_port({.address_format = format});
    }

    const Variable single("FI_TETHER_PORTS", "22000");
    Side client;
    Side server;
    client.connect(server.listen());
    const Event request = server.expect(client, FI_CONNREQ);
    StderrCapture log;
    check_ok(fi_accept(server.open(request.info.get()), nullptr, 0), "fi_accept");
    log.finish();
    server.expect(client, 0, FI_ECONNABORTED);
    check_range_is_full(log, "22000-22000");
  });
}

Test(networks, a_sandbox_leaves_the_links_that_it_has_the_means_for) {
  skip_unless_tested(kShm);
  skip_unless_tested(kTcp);
  in_network_with(kHosts, [](const Channel&) {
    Child([](const Channel&) { work_in_a_sandbox("netlink denied", deny_netlink); }).join();
    Child([](const Channel&) {
      work_in_a_sandbox("no TCP_USER_TIMEOUT", [] { answer_user_timeout_with(ENOPROTOOPT); });
    }).join();
    const Case name("no interface up");
    const Host host;
    host.ip("link set lo down; address flush dev lo");
    stream_within(host);
    deny_netlink();
    stream_within(host);
  });
}

Test(networks, a_client_that_connects_to_itself_leaves_the_port_to_its_server) {
  skip_unless_tested(kTcp);
  use_manual_progress();  // A call holds the port for a moment, which must not be that of the check.
  in_network_with(kEphemeralRange, [](const Channel&) {
    const Variable links("FI_TETHER_LINKS", "tcp");
    for (const uint32_t format : kNativeAndSockaddr) await_a_server_in_the_ephemeral_range(format);
  });
}

Test(networks, a_dial_is_given_up_and_repeated_where_the_kernel_would_keep_it) {
  skip_unless_tested(kTcp);
  in_network_with(kFilteredHosts, [](const Channel&) {
    Child native([](const Channel&) { outlive_a_lost_syn(FI_FORMAT_UNSPEC); });
    outlive_a_lost_syn(FI_SOCKADDR);
    native.join();
  });
}

Test(networks, an_address_without_a_route_does_not_hide_why_another_fails) {
  skip_unless_tested(kTcp);
  in_network_with(kHosts, [](const Channel&) {
    const Variable interfaces("FI_TETHER_IFACE", nullptr);
    const Variable timeout("FI_TETHER_TIMEOUT", "0.4");
    const Hosts hosts;
    join_plainly(hosts);
    hosts.near.ip("ntable change name arp_cache dev eth0 retrans 10 mcast_probes 1");
    hosts.far.ip("address add 10.7.0.2/24 dev eth0; link set eth0 arp off");
    auto near = hosts.near.make<Endpoint>();
    const auto far = hosts.far.make<Endpoint>();
    StderrCapture log;
    Send(near, far, kSmall).wait(FI_EHOSTUNREACH);
    check_contains(log.finish(), "its host is up");
  });
}
