// An interface's name as the domain's, and the NIC that fi_getinfo shows on TCP.
#include <cstring>

#include "harness/connection.hpp"
#include "harness/extension.hpp"
#include "harness/hosts.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(interface);

namespace {

// Each host has eth0 with the default route and an alias, eth1 with two addresses, an interface whose name
// looks like a pattern, one that is down, and one without a carrier.
struct HostsWithNics : Hosts {
  HostsWithNics() {
    join_on(0, "eth0");
    join_on(1, "eth1");
    join_on(2, "eth[0]");
    ip("address add 10.11.0.@/24 dev eth1; route add default via 10.0.0.~;"
       "address add 10.12.0.@/24 dev eth0 label eth0:1; address add 10.13.0.@/32 dev lo;"
       "link set eth1 address 02:00:00:00:0a:f@ mtu 1400;"
       "link add idle type veth peer name unplugged; address add 10.3.0.@/24 dev idle;"
       "address add 10.4.0.@/24 dev unplugged; link set unplugged up");
  }

  Variable any_interface{"FI_TETHER_IFACE", nullptr};
  Variable no_rdma{"FI_TETHER_LINKS", "shm,tcp"};
};

Answer info_of_domain(const char* name, const Options& options = {}) {
  const Owned<fi_info> hints = make_hints(options);
  if (name != nullptr) hints->domain_attr->name = strdup(name);
  return get_info(hints.get(), options);
}

std::string address_as_text(const void* address, uint32_t format) {
  const Domain domain({.address_format = format});
  char text[512];
  size_t size = sizeof text;
  return fi_av_straddr(domain.open_av().get(), address, text, &size);
}

constexpr Options from_source(const char* node, const char* service = nullptr) {
  return {.address_format = FI_SOCKADDR_IN, .node = node, .service = service, .getinfo_flags = FI_SOURCE};
}

struct NamedDomain {
  const char* name;
  const char* interfaces;  // FI_TETHER_IFACE
  Options options;
  const char* outcome;  // The source, or what the log says.
};

// Its fi_info has no source, so only the name can tell an endpoint where to be.
void name_domain_of(Domain& domain, const char* name) {
  const Inside inside(domain.host);
  Answer answer = info_of_domain(name, domain.options);
  check_ok(answer.result, "fi_getinfo");
  domain.info = std::move(answer.info);
  std::free(std::exchange(domain.info->src_addr, nullptr));
  domain.info->src_addrlen = 0;
}

}  // namespace

Test(interface, its_name_as_the_domains_gives_a_source_on_it) {
  in_network_with(kHosts, [](const Channel&) {
    constexpr NamedDomain kOffers[] = {
        {"eth1", nullptr, {}, "tether://10.1.0.1,10.11.0.1:0"},
        {"eth1", nullptr, {.address_format = FI_SOCKADDR_IN}, "fi_sockaddr_in://10.1.0.1:0"},
        {"eth1",
         nullptr,
         {.address_format = FI_SOCKADDR_IN, .node = "10.0.0.2"},
         "fi_sockaddr_in://10.1.0.1:0"},
        {"eth1", nullptr, from_source(nullptr, "4711"), "fi_sockaddr_in://10.1.0.1:4711"},
        {"eth1", nullptr, from_source("10.11.0.1"), "fi_sockaddr_in://10.11.0.1:0"},
        {"eth1", "eth0,ETH1", {}, "tether://10.1.0.1,10.11.0.1:0"},
        {"eth1", "10.11.0.0/16", {}, "tether://10.11.0.1:0"},
        {"eth1", "^10.11.0.1", {}, "tether://10.1.0.1:0"},
        {"eth[0]", nullptr, {}, "tether://10.2.0.1:0"},
        {"lo", nullptr, from_source("127.0.0.2"), "fi_sockaddr_in://127.0.0.2:0"},
        {"eth0:1", nullptr, {}, "tether://10.12.0.1:0"},
        {"tether", "eth1,eth0", {}, "tether://10.1.0.1,10.11.0.1,10.0.0.1:0"}};
    const HostsWithNics hosts;
    const Inside inside(hosts.near);
    for (const auto& [name, interfaces, options, source] : kOffers) {
      const Case which("%s, for %s", name, source);
      const Variable variable("FI_TETHER_IFACE", interfaces);
      StderrCapture log;
      const Answer answer = info_of_domain(name, options);
      check_text(log.finish(), "");
      check_ok(answer.result, "fi_getinfo");
      check_text(answer.info->domain_attr->name, name);
      check_text(address_as_text(answer.info->src_addr, options.address_format), source);
    }
  });
}

Test(interface, a_name_that_cannot_be_honoured_finds_nothing_and_the_log_says_why) {
  in_network_with(kHosts, [](const Channel&) {
    constexpr NamedDomain kRefusals[] = {
        {"eth9", nullptr, {}, "nor an interface that is up"},
        {"idle", nullptr, {}, "nor an interface that is up"},
        {"", nullptr, {}, "nor an interface that is up"},
        {"eth*", nullptr, {}, "nor an interface that is up"},
        {"ETH1", nullptr, {}, "nor an interface that is up"},
        {"eth0,eth1", nullptr, {}, "nor an interface that is up"},
        {"10.1.0.1", nullptr, {}, "nor an interface that is up"},
        {"eth1", nullptr, {.address_format = FI_SOCKADDR_IN6}, "no address of the family"},
        {"eth1", "eth0", {}, "that FI_TETHER_IFACE leaves out"},
        {"eth1", "^eth1", {}, "that FI_TETHER_IFACE leaves out"},
        {"eth1", nullptr, from_source("10.0.0.1"), "the source 10.0.0.1:0 is not on that interface"},
        {"eth1", nullptr, from_source("127.0.0.1"), "the source 127.0.0.1:0 is not on that interface"},
        {"eth1", "10.11.0.0/16", from_source("10.1.0.1"), "FI_TETHER_IFACE leaves it out"}};
    const Variable level("FI_LOG_LEVEL", "info");
    const HostsWithNics hosts;
    const Inside inside(hosts.near);
    for (const auto& [name, interfaces, options, cause] : kRefusals) {
      const Case which("\"%s\", for %s", name, cause);
      const Variable variable("FI_TETHER_IFACE", interfaces);
      StderrCapture log;
      const int result = info_of_domain(name, options).result;
      check_contains(log.finish(), cause);
      check_eq(result, -FI_ENODATA, "fi_getinfo");
    }
  });
}

Test(interface, the_name_of_another_providers_domain_is_refused_in_silence) {
  StderrCapture log;
  const int result = info_of_domain("mlx5_0").result;
  check_text(log.finish(), "");
  check_eq(result, -FI_ENODATA, "fi_getinfo");
}

Test(interface, endpoints_listen_dial_and_resume_only_there) {
  in_network_with(kHosts, [](const Channel&) {
    const HostsWithNics hosts;
    const Options connected{.caps = kAccessCaps, .type = FI_EP_MSG};
    auto server = hosts.far.make<Side>(connected);
    auto client = hosts.near.make<Side>(connected);
    name_domain_of(server.domain, "eth1");
    const Address address = server.listen();
    check_contains(address_as_text(address.bytes, FI_FORMAT_UNSPEC), "//10.1.0.2,10.11.0.2:");
    name_domain_of(client.domain, "eth1");
    establish(client, server, address);
    cut_link(client.ep.get(), 0);
    progress_until([&] { return peer_status(client.ep.get(), 0).reconnects > 0; },
                   "the connection to resume");

    const Variable soon("FI_TETHER_TIMEOUT", "100ms");
    auto stranger = hosts.near.make<Side>(connected);
    name_domain_of(stranger.domain, "eth[0]");
    stranger.connect(address);
    stranger.expect(server, 0, FI_ENETUNREACH);
    check(!server.has_event(), "a call left by another interface");
  });
}

Test(interface, an_endpoint_is_there_or_says_that_the_interface_has_gone) {
  in_network_with(kHosts, [](const Channel&) {
    const HostsWithNics hosts;
    const Inside inside(hosts.near);
    Domain domain;
    name_domain_of(domain, "eth[0]");
    check_contains(address_as_text(name_of(domain.open_endpoint().get()).bytes, FI_FORMAT_UNSPEC),
                   "//10.2.0.1:");
    hosts.near.ip("link set eth[0] down");
    StderrCapture log;
    fid_ep* endpoint = nullptr;
    const int result = fi_endpoint(domain.domain.get(), domain.info.get(), &endpoint, nullptr);
    check_contains(log.finish(), "domain_attr->name names \"eth[0]\", which is not up");
    check_eq(result, -FI_ENODATA, "fi_endpoint");
  });
}

Test(interface, the_nic_on_tcp_is_that_of_the_best_source) {
  in_network_with(kHosts, [](const Channel&) {
    constexpr NamedDomain kNics[] = {
        {nullptr, nullptr, {}, "eth0"},
        {nullptr, "eth1,eth0", {}, "eth1"},
        {"eth[0]", nullptr, {}, "eth[0]"},
        {nullptr, nullptr, from_source("10.11.0.1"), "eth1"},
        {nullptr, nullptr, from_source(nullptr, "4711"), "eth0"},
        {nullptr, nullptr, {.address_format = FI_SOCKADDR_IN, .node = "10.1.0.2"}, "eth1"},
        {nullptr, nullptr, from_source("127.0.0.1"), "none"},
        {nullptr, nullptr, from_source("10.13.0.1"), "none"},
        {"eth0:1", nullptr, {}, "eth0"},
        {"lo", nullptr, {}, "none"}};
    const HostsWithNics hosts;
    const Inside inside(hosts.near);
    for (size_t row = 0; const auto& [name, interfaces, options, nic] : kNics) {
      const Case which("row %zu", row++);
      const Variable variable("FI_TETHER_IFACE", interfaces);
      const Answer answer = info_of_domain(name, options);
      check_ok(answer.result, "fi_getinfo");
      check_text(answer.info->nic != nullptr ? answer.info->nic->device_attr->name : "none", nic);
    }
    const Variable links("FI_TETHER_LINKS", "shm");
    check(info_of_domain(nullptr).info->nic == nullptr, "shared memory alone has a NIC");
  });
}

Test(interface, a_copy_of_the_nic_has_its_facts_and_is_never_down) {
  in_network_with(kHosts, [](const Channel&) {
    const HostsWithNics hosts;
    const Inside inside(hosts.near);
    const Owned<fi_info> copy(fi_dupinfo(info_of_domain("eth1").info.get()));
    const fi_device_attr& device = *copy->nic->device_attr;
    const fi_link_attr& link = *copy->nic->link_attr;
    check_text(device.driver, "veth");
    for (const char* unknown : {device.device_id, device.device_version, device.vendor_id, device.firmware})
      check_text(unknown, "");
    check_eq(copy->nic->bus_attr->bus_type, FI_BUS_UNKNOWN, "the bus");
    check_text(link.address, "02:00:00:00:0a:f1");
    check_text(link.network_type, "Ethernet");
    check_eq(link.mtu, 1400, "the MTU");
    check_eq(link.state, FI_LINK_UP, "the state");
    check_eq(info_of_domain("unplugged").info->nic->link_attr->state, FI_LINK_UNKNOWN,
             "the state without a carrier");
  });
}

Test(interface, a_wildcard_sockaddr_listens_on_every_interface_that_is_allowed_and_on_no_other) {
  in_network_with(kHosts, [](const Channel&) {
    const Hosts hosts;
    for (int i = 0; i < 3; ++i) hosts.join_on(i, "eth" + std::to_string(i));
    const Variable allowed("FI_TETHER_IFACE", "^eth1");
    const auto server = hosts.far.make<Endpoint>(
        Options{.address_format = FI_SOCKADDR_IN, .service = "9000", .getinfo_flags = FI_SOURCE});
    hosts.far.run("test \"$(ss -Hltn | awk '{ print $4 }' | sort | xargs)\" = '10.0.0.2:9000 10.2.0.2:9000'");
  });
}

Test(interface, a_source_sockaddr_brings_later_offers_under_the_name_of_its_interface) {
  const auto hints = make_hints({.address_format = FI_SOCKADDR_IN});
  const auto domains_for = [&](const char* node) {
    fi_info* first = nullptr;
    check_ok(fi_getinfo(FI_VERSION(1, 17), node, "0", FI_SOURCE, hints.get(), &first), "fi_getinfo");
    const Owned<fi_info> list(first);
    std::string names;
    for (const fi_info* each = first; each != nullptr; each = each->next)
      names += each->domain_attr->name + std::string(" ");
    return names;
  };
  skip_unless_tested(kTcp);
  check_text(domains_for("127.0.0.1"), "tether lo ");
  check_text(domains_for(nullptr), "tether ");
}
