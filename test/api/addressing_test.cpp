// Endpoint names: the native format, socket addresses, nodes and services.
#include <arpa/inet.h>
#include <rdma/fi_cm.h>
#include <sched.h>
#include <unistd.h>

#include <cstring>

#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(addressing);

namespace {

void skip_without_ipv6() {
  sockaddr_in6 loopback{};
  loopback.sin6_family = AF_INET6;
  loopback.sin6_addr = in6addr_loopback;
  const int fd = socket(AF_INET6, SOCK_STREAM, 0);
  const bool bound = fd >= 0 && bind(fd, reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback) == 0;
  if (fd >= 0) close(fd);
  if (!bound) cr_skip_test("this host has no IPv6 loopback address");
}

std::string text_of(const Endpoint& endpoint) {
  char text[256];
  size_t size = sizeof text;
  return fi_av_straddr(endpoint.av(), endpoint.address().bytes, text, &size);
}

Address destination_of(const fi_info& info) {
  Address address{.size = info.dest_addrlen};
  if (info.dest_addr == nullptr || address.size > sizeof address.bytes)
    fail("fi_getinfo gave no destination");
  std::memcpy(address.bytes, info.dest_addr, address.size);
  return address;
}

void converse(Endpoint& client, fi_addr_t server_entry, Endpoint& server) {
  Send request(client, server_entry, kLarge);
  Receive(server, kLarge).expect(request);
  const Receive reply(client, kLarge, {.from = server_entry});
  Send answer(server, client, kLarge);
  reply.expect(answer);
  check_eq(reply.source, server_entry, "the source of the reply");
}

// The client knows only a host and a port.
void reach_by_name(uint32_t format, const char* server_node, const char* dialled_node) {
  const Case name("format %u, listening on %s", format, server_node != nullptr ? server_node : "any address");
  Endpoint server(
      {.address_format = format, .node = server_node, .service = service_port(), .getinfo_flags = FI_SOURCE});
  Endpoint client({.address_format = format, .node = dialled_node, .service = service_port()});
  converse(client, client.peer(destination_of(client.info())), server);

  Endpoint second({.address_format = format});
  fi_addr_t entry = FI_ADDR_NOTAVAIL;
  check_eq(fi_av_insertsvc(second.av(), dialled_node, service_port(), &entry, 0, nullptr), 1,
           "fi_av_insertsvc");
  converse(second, entry, server);
}

}  // namespace

Test(addressing, the_name_is_final_before_the_endpoint_is_enabled) {
  for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN}) {
    const Case name("address format %u", format);
    const Domain domain({.address_format = format});
    const auto av = domain.open_av();
    const auto cq = domain.open_cq();
    const auto endpoint = domain.open_endpoint();
    const Address early = name_of(endpoint.get());
    check_eq(early.size, format == FI_FORMAT_UNSPEC ? 48 : sizeof(sockaddr_in), "the size of the name");
    domain.enable(endpoint.get(), av.get(), cq.get());
    check(name_of(endpoint.get()) == early, "the name changed");

    size_t size = 0;
    check_eq(fi_getname(&endpoint->fid, nullptr, &size), -FI_ETOOSMALL, "fi_getname with no buffer");
    check_eq(size, early.size, "the size needed");
    unsigned char part[] = {kBlank, kBlank, kBlank, kBlank};
    size = 3;
    check_eq(fi_getname(&endpoint->fid, part, &size), -FI_ETOOSMALL, "fi_getname with a short buffer");
    check_eq(part[3], kBlank, "the byte after the buffer");
  }
}

Test(addressing, a_name_can_be_set_until_the_endpoint_is_enabled) {
  const Domain domain({.address_format = FI_SOCKADDR_IN});
  const auto av = domain.open_av();
  const auto cq = domain.open_cq();
  const auto endpoint = domain.open_endpoint();
  sockaddr_in wanted{AF_INET, 0, {inet_addr("127.0.0.5")}, {}};
  check_ok(fi_setname(&endpoint->fid, &wanted, sizeof wanted), "fi_setname");
  sockaddr_in got{};
  std::memcpy(&got, name_of(endpoint.get()).bytes, sizeof got);
  check(got.sin_addr.s_addr == wanted.sin_addr.s_addr && got.sin_port != 0, "the name is another");
  domain.enable(endpoint.get(), av.get(), cq.get());
  check_eq(fi_setname(&endpoint->fid, &wanted, sizeof wanted), -FI_EOPBADSTATE, "a late fi_setname");
}

Test(addressing, an_endpoint_reaches_itself_at_an_ip_that_it_does_not_advertise) {
  in_namespaces(CLONE_NEWNET, [](const Channel&) {
    const Variable any_interface("FI_TETHER_IFACE", nullptr);
    on_each_link([] {
      Endpoint endpoint({.address_format = FI_SOCKADDR_IN, .service = "0", .getinfo_flags = FI_SOURCE});
      Address alias = endpoint.address();
      const in_addr_t ip = inet_addr("127.0.0.5");
      std::memcpy(alias.bytes + offsetof(sockaddr_in, sin_addr), &ip, sizeof ip);
      Send send(endpoint, endpoint.peer(alias), kLarge);
      Receive(endpoint, kLarge).expect(send);
    });
  });
}

Test(addressing, ipv4_socket_addresses_carry_messages) {
  on_each_link([] {
    for (const uint32_t format : {FI_SOCKADDR_IN, FI_SOCKADDR}) {
      Pair pair({.address_format = format, .node = "127.0.0.1", .getinfo_flags = FI_SOURCE});
      sockaddr_in name{};
      std::memcpy(&name, pair.receiver.address().bytes, sizeof name);
      check(name.sin_family == AF_INET && name.sin_addr.s_addr == htonl(INADDR_LOOPBACK),
            "the host is wrong");
      check_contains(text_of(pair.receiver), ("127.0.0.1:" + std::to_string(ntohs(name.sin_port))).c_str());
      converse(pair.sender, pair.sender.peer(pair.receiver), pair.receiver);
    }
  });
}

Test(addressing, ipv6_carries_messages) {
  skip_without_ipv6();
  on_each_link([] {
    for (const uint32_t format : {FI_SOCKADDR_IN6, FI_SOCKADDR, FI_FORMAT_UNSPEC}) {
      const Case name("address format %u", format);
      Pair pair({.address_format = format, .node = "::1", .getinfo_flags = FI_SOURCE});
      if (format != FI_FORMAT_UNSPEC)
        check_eq(pair.receiver.address().size, sizeof(sockaddr_in6), "the name's size");
      check_contains(text_of(pair.receiver), "::1");
      converse(pair.sender, pair.sender.peer(pair.receiver), pair.receiver);
    }
  });
}

Test(addressing, a_host_and_a_port_reach_a_named_service) {
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN}) {
        reach_by_name(format, "127.0.0.1", "127.0.0.1");
        reach_by_name(format, nullptr, "127.0.0.1");
      }
    });
  });
}

Test(addressing, an_ipv6_host_and_a_port_reach_a_named_service) {
  skip_without_ipv6();
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      for (const uint32_t format : {FI_FORMAT_UNSPEC, FI_SOCKADDR_IN6}) {
        reach_by_name(format, "::1", "::1");
        reach_by_name(format, nullptr, "::1");
      }
    });
  });
}

Test(addressing, a_client_may_start_before_its_server) {
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      Endpoint client({.node = "127.0.0.1", .service = service_port()});
      Send early(client, client.peer(destination_of(client.info())), kLarge);
      progress_for(0.05);
      Endpoint server({.node = "127.0.0.1", .service = service_port(), .getinfo_flags = FI_SOURCE});
      Receive(server, kLarge).expect(early);
    });
  });
}

Test(addressing, a_place_that_cannot_be_used_is_refused) {
  with_ports_to_itself([](const Channel&) {
    const struct {
      const char* name;
      Options options;
    } cases[] = {
        {"a name where a number is promised", {.node = "no-such-host", .getinfo_flags = FI_NUMERICHOST}},
        {"an IPv6 node in the IPv4 format",
         {.address_format = FI_SOCKADDR_IN, .node = "::1", .service = service_port()}},
        {"an unknown service", {.node = "127.0.0.1", .service = "no-such-service"}},
        {"a port beyond 65535", {.node = "127.0.0.1", .service = "70000"}},
    };
    for (const auto& test : cases) {
      const Case name("%s", test.name);
      check_eq(get_info(make_hints(test.options).get(), test.options).result, -FI_ENODATA, "fi_getinfo");
    }

    const Options named{.node = "127.0.0.1", .service = service_port(), .getinfo_flags = FI_SOURCE};
    const Endpoint first(named);
    const Domain domain(named);
    fid_ep* second = nullptr;
    StderrCapture capture;
    const int result = fi_endpoint(domain.domain.get(), domain.info.get(), &second, nullptr);
    check_contains(capture.finish(), service_port());
    check_eq(result, -FI_EADDRINUSE, "a second endpoint on the port");
  });
}

Test(addressing, a_host_and_port_pass_to_the_endpoint_that_follows_there) {
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      Endpoint client({.node = "127.0.0.1", .service = service_port()});
      const fi_addr_t entry = client.peer(destination_of(client.info()));
      for (int life = 0; life < 3; ++life) {
        Endpoint server({.node = "127.0.0.1", .service = service_port(), .getinfo_flags = FI_SOURCE});
        flush(server, client);
        converse(client, entry, server);
        server.close();
        progress_for();
      }
    });
  });
}

// Until it answers, a peer that is known by host and port alone might be any caller with that port.
Test(addressing, a_peer_that_does_not_answer_keeps_out_no_caller_with_the_same_port) {
  use_manual_progress();
  with_ports_to_itself([](const Channel&) {
    on_each_link([] {
      Endpoint busy({.node = "127.0.0.2", .service = service_port(), .getinfo_flags = FI_SOURCE});
      Endpoint caller({.node = "127.0.0.3", .service = service_port(), .getinfo_flags = FI_SOURCE});
      Endpoint hub({.node = "127.0.0.2", .service = service_port()});
      busy.pause();
      Send waiting(hub, hub.peer(destination_of(hub.info())), kLarge);
      progress_for();
      converse(caller, caller.peer(hub), hub);
      busy.resume();
      Receive(busy, kLarge).expect(waiting);
    });
  });
}
