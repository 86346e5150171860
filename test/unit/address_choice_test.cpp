// FI_TETHER_IFACE, and the order of the addresses of hosts that are made up.
#include "base/address_choice.hpp"

#include "test/unit/support.hpp"

namespace tether {
namespace {

Subnet subnet_from(const std::string& text) {
  const auto entry = InterfaceFilter::Entry::parse(text);
  cr_assert(entry && entry->subnet, "%s is no subnet", text.c_str());
  return entry.value_or(InterfaceFilter::Entry{}).subnet.value_or(Subnet{});
}

InterfaceFilter filter_from(const std::string& text) {
  const auto filter = InterfaceFilter::parse(text);
  cr_assert(filter || text.empty(), "\"%s\" is refused", text.c_str());
  return filter.value_or(InterfaceFilter{});
}

DeviceFacts facts_by_name(const std::string& device) {
  return {device.starts_with("br"), device.starts_with("ib")    ? 100'000U
                                    : device.starts_with("eth") ? 1000U
                                                                : 0U};
}

// Each of `addresses` is INTERFACE=IP. An interface named "dead" has no carrier.
HostView made_up_host(const char* addresses, const char* default_sources) {
  HostView host{{}, {}, facts_by_name};
  for (const std::string& item : split(addresses, " ")) {
    const std::string name = item.substr(0, item.find('='));
    host.addresses.push_back(
        {name, 1, subnet_from(item.substr(name.size() + 1)), name == "lo", name != "dead"});
  }
  for (const std::string& ip : split(default_sources, " "))
    host.default_sources.push_back(subnet_from(ip).ip);
  return host;
}

std::string chosen_ips(const HostView& host, const char* filter, int family, Room room) {
  std::string text;
  for (const RankedAddress& each : choose_addresses(host, filter_from(filter), family, room))
    text += (text.empty() ? "" : " ") + each.address.ip().text();
  return text;
}

}  // namespace

TIMED_TEST(interface_filter, it_takes_names_patterns_subnets_and_exclusions) {
  const struct {
    const char* filter;
    const char* interface;
    const char* ip;
    bool is_allowed;
  } cases[] = {
      {"eth0", "eth0", "10.0.0.1", true},
      {"eth0", "eth01", "10.0.0.1", false},
      {" ETH0 , ib0", "eth0", "10.0.0.1", true},
      {"ib0 eth*", "eth7", "10.0.0.1", true},
      {"eth[01]", "eth2", "10.0.0.1", false},
      {"10.1.0.0/16", "any", "10.1.255.1", true},
      {"10.1.0.0/16", "any", "10.2.0.1", false},
      {"10.1.2.3/23", "any", "10.1.3.9", true},
      {"10.1.2.3/23", "any", "10.1.4.9", false},
      {"10.1.2.3", "any", "10.1.2.3", true},
      {"10.1.2.3", "any", "10.1.2.2", false},
      {"0.0.0.0/0", "any", "192.0.2.1", true},
      {"0.0.0.0/0", "any", "fd00::1", false},
      {"FD00::/8", "any", "fd12::1", true},
      {"^docker0,virbr0", "virbr0", "10.0.0.1", false},
      {"^docker0,virbr0", "eth0", "10.0.0.1", true},
      {"^ docker0, ^virbr0", "virbr0", "10.0.0.1", false},
      {"^eth0", "eth0:1", "10.0.0.1", false},
      {"eth*,^eth1", "eth0", "10.0.0.1", true},
      {"eth*,^eth1", "eth1", "10.0.0.1", false},
      {"eth0^172.16.0.0/12", "eth0", "172.17.0.1", false},
  };
  for (const auto& test : cases) {
    cr_expect(filter_from(test.filter).allows(test.interface, subnet_from(test.ip).ip) == test.is_allowed,
              "\"%s\" misjudges %s on %s", test.filter, test.ip, test.interface);
  }
  for (const char* text :
       {",", "^", "eth0,^", "10.0.0.0/33", "fd00::/129", "10.0.0/24", "10.0.0.0/", "eth0/24", "^10.0.0.0/x"})
    cr_expect(!InterfaceFilter::parse(text), "\"%s\" is not refused", text);
}

TIMED_TEST(address_choice, the_likeliest_to_be_reached_come_first) {
  const struct {
    const char* name;
    const char* addresses;
    const char* default_sources;
    const char* expected;
    const char* filter = "";
    Room room = Room::kSeveral;
    int family = AF_UNSPEC;
  } cases[] = {
      {"every standing",
       "lo=127.0.0.1 lo=10.4.0.1 dead=10.6.0.1 br0=10.5.0.1 eth1=10.3.0.1 eth0=10.2.0.1 eth0=fe80::1 "
       "ib0=10.1.0.1",
       "10.2.0.1", "10.1.0.1 10.2.0.1 10.3.0.1 10.4.0.1 10.5.0.1 10.6.0.1"},
      {"a sockaddr takes the default route before a faster interface", "ib0=10.1.0.1 eth0=10.2.0.1",
       "10.2.0.1", "10.2.0.1 10.1.0.1", "", Room::kOne},
      {"an unknown speed is not a lower one", "ib0=10.1.0.1 tun0=10.2.0.1", "10.2.0.1", "10.2.0.1 10.1.0.1"},
      {"a bridge with the default route", "eth1=10.1.0.1 br0=10.2.0.1", "10.2.0.1", "10.2.0.1 10.1.0.1"},
      {"the default route's source on lo", "eth0=10.1.0.1 lo=10.2.0.1", "10.2.0.1", "10.2.0.1 10.1.0.1"},
      {"only loopback", "lo=127.0.0.1 lo=::1", "", "127.0.0.1 [::1]"},
      {"only link-local", "lo=127.0.0.1 br0=fe80::2 eth0=fe80::1", "", "[fe80::1] [fe80::2]"},
      {"a bridge needs no link-local address of its own", "br0=10.1.0.1 br0=fe80::1", "", "10.1.0.1"},
      {"one family", "eth0=10.1.0.1 eth0=fd00::1", "10.1.0.1", "[fd00::1]", "", Room::kOne, AF_INET6},
      {"the user's order stands", "eth0=10.1.0.1 br0=10.2.0.1 lo=127.0.0.1", "10.1.0.1",
       "127.0.0.1 10.2.0.1 10.1.0.1", "lo,br0,eth0"},
      {"the matches of a pattern are ranked", "eth0=10.1.0.1 eth1=10.2.0.1 ib0=10.3.0.1", "10.2.0.1",
       "10.2.0.1 10.1.0.1", "en*,eth*"},
      {"letter case tells two interfaces apart", "enp1=10.1.0.1 enP1=10.2.0.1", "", "10.2.0.1", "enP1"},
      {"an excluded default route", "lo=127.0.0.1 eth0=10.1.0.1 eth1=10.2.0.1", "10.1.0.1", "10.2.0.1",
       "^eth0"},
  };
  for (const auto& test : cases) {
    std::string chosen;
    const std::string said = stderr_of([&] {
      chosen =
          chosen_ips(made_up_host(test.addresses, test.default_sources), test.filter, test.family, test.room);
    });
    cr_expect(chosen == test.expected && said.empty(), "%s: %s %s", test.name, chosen.c_str(), said.c_str());
  }
}

TIMED_TEST(address_choice, a_name_that_matches_nothing_is_warned_of_with_those_that_there_are) {
  const HostView host = made_up_host("eth0=10.1.0.1", "");
  for (const auto& [filter, expected] : {std::pair("eth9,eth0", "10.1.0.1"), std::pair("10.2.0.0/16", "")}) {
    std::string chosen;
    const std::string said =
        stderr_of([&, text = filter] { chosen = chosen_ips(host, text, AF_UNSPEC, Room::kSeveral); });
    cr_expect(chosen == expected && said.find("allowed: \"eth0\"") != std::string::npos, "%s: %s", filter,
              said.c_str());
  }
}

}  // namespace tether
