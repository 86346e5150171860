// Which of this host's IP addresses an endpoint gives to its peers, and in what order.
#include "base/address_choice.hpp"

#include <map>
#include <set>

#include "base/log.hpp"

namespace tether {
namespace {

using Standing = RankedAddress::Standing;

// In the order of Standing.
constexpr std::array kReasonsForRank{"its interface is faster than that of the default route",
                                     "the default route leaves from it",
                                     "an ordinary interface",
                                     "a routable address on loopback",
                                     "link-local, which reaches only neighbours",
                                     "a bridge without the default route, as for containers",
                                     "its interface has no carrier",
                                     "loopback, which reaches no other host"};

// Those with equal keys stay in order.
void order_by(std::vector<RankedAddress>& ranked, auto key) {
  std::multimap<decltype(key(ranked.front())), RankedAddress> ordered;
  for (const RankedAddress& each : ranked) ordered.emplace(key(each), each);
  std::ranges::transform(ordered, ranked.begin(), [](const auto& entry) { return entry.second; });
}

Standing standing_of(const HostView& host, const HostAddress& address, uint32_t default_megabits) {
  if (address.ip().is_loopback()) return Standing::kLoopback;
  if (!address.has_carrier) return Standing::kNoCarrier;
  const bool is_link_local = address.ip().is_v6_link_local();
  if (!is_link_local && std::ranges::count(host.default_sources, address.ip()) > 0)
    return Standing::kDefaultRoute;
  if (address.is_on_loopback) return Standing::kOnLoopback;
  const DeviceFacts facts = host.facts_of(address.device());
  if (facts.is_bridge) return Standing::kBridge;
  if (is_link_local) return Standing::kLinkLocal;
  return default_megabits > 0 && facts.megabits > default_megabits ? Standing::kFaster : Standing::kOrdinary;
}

std::vector<RankedAddress> rank_addresses(const HostView& host, Room room) {
  const auto first_default =
      std::ranges::find_first_of(host.addresses, host.default_sources, {}, &HostAddress::ip);
  const bool compares_speeds = room == Room::kSeveral && first_default != host.addresses.end();
  const uint32_t default_megabits = compares_speeds ? host.facts_of(first_default->device()).megabits : 0;
  std::vector<RankedAddress> ranked;
  ranked.reserve(host.addresses.size());
  for (const HostAddress& address : host.addresses)
    ranked.push_back({address, standing_of(host, address, default_megabits)});
  order_by(ranked, [](const RankedAddress& each) { return each.standing; });
  return ranked;
}

// Every interface has a link-local address, and a call to one must try each of the caller's interfaces.
void drop_needless_link_local(std::vector<RankedAddress>& ranked) {
  const auto is_link_local = [](const RankedAddress& each) { return each.address.ip().is_v6_link_local(); };
  const bool is_needed = !ranked.empty() && is_link_local(ranked.front());
  if (!is_needed) std::erase_if(ranked, is_link_local);
}

std::vector<RankedAddress> matches_of(const InterfaceFilter::Entry& entry,
                                      std::vector<RankedAddress> ranked) {
  // Letter case matters only where it tells two interfaces apart.
  const auto is_exact = [&](const RankedAddress& each) { return each.address.interface == entry.text; };
  const bool has_exact = std::ranges::any_of(ranked, is_exact);
  std::erase_if(ranked, [&](const RankedAddress& each) {
    return has_exact ? !is_exact(each) : !entry.matches(each.address.interface, each.address.ip());
  });
  // The user has chosen this interface, so any other address of it is better.
  order_by(ranked, [](const RankedAddress& each) { return each.address.ip().is_v6_link_local(); });
  drop_needless_link_local(ranked);
  return ranked;
}

std::string names_in(const std::vector<RankedAddress>& ranked) {
  std::set<std::string> names;
  std::string text;
  for (const auto& [address, standing] : ranked) {
    if (names.insert(address.interface).second)
      text += (text.empty() ? "" : ", ") + in_quotes(address.interface);
  }
  return text.empty() ? "none" : text;
}

}  // namespace

// Nobody has a route of its own to these two, which RFC 7600 and RFC 6666 set aside.
HostView HostView::of_this_host() {
  HostView host{host_addresses(), {}, tether::facts_of};
  for (const Ip& far : {Ip(bytes_of(std::array<uint8_t, Ip::kV4Bytes>{192, 0, 0, 8})),
                        Ip(bytes_of(std::array<uint8_t, Ip::kV6Bytes>{1, 0, 0, 0, 0, 0, 0, 0, 1}))}) {
    if (auto source = route_source(far); source.ok()) host.default_sources.push_back(*source);
  }
  return host;
}

std::vector<RankedAddress> choose_addresses(const HostView& host, const InterfaceFilter& filter, int family,
                                            Room room) {
  std::vector<RankedAddress> ranked = rank_addresses(host, room);
  std::erase_if(ranked, [&](const RankedAddress& each) {
    const Ip& ip = each.address.ip();
    return (family != AF_UNSPEC && family != ip.family()) || filter.excludes(each.address.interface, ip);
  });
  if (filter.wanted.empty()) {
    drop_needless_link_local(ranked);
    if (!ranked.empty() && ranked.front().standing != Standing::kLoopback)
      std::erase_if(ranked, [](const RankedAddress& each) { return each.standing == Standing::kLoopback; });
    return ranked;
  }
  std::vector<RankedAddress> chosen;
  for (const InterfaceFilter::Entry& entry : filter.wanted) {
    const std::vector<RankedAddress> matches = matches_of(entry, ranked);
    chosen.insert(chosen.end(), matches.begin(), matches.end());
    // One list may serve hosts of several kinds, so a pattern or a subnet need not match on each.
    const bool is_name = !entry.subnet && entry.text.find_first_of("*?[") == std::string::npos;
    if (matches.empty() && (is_name || (chosen.empty() && &entry == &filter.wanted.back()))) {
      log_warning("%s names %s, which is not up with a suitable address; allowed: %s",
                  entry.is_domain_name ? "domain_attr->name" : "FI_TETHER_IFACE",
                  in_quotes(entry.text).c_str(), names_in(ranked).c_str());
    }
  }
  return chosen;
}

Result<std::vector<Ip>> usable_ips(const InterfaceFilter& filter, int family, Room room) {
  return usable_ips(HostView::of_this_host(), filter, family, room);
}

Result<std::vector<Ip>> usable_ips(const HostView& host, const InterfaceFilter& filter, int family,
                                   Room room) {
  std::vector<Ip> ips;
  for (const RankedAddress& chosen : choose_addresses(host, filter, family, room))
    ips.push_back(chosen.address.ip());
  if (ips.empty() && filter.wanted.empty() && family != AF_INET6) ips.push_back(Ip::loopback());
  if (ips.empty() && filter.wanted.empty()) log_warning("no network interface is up with an IPv6 address");
  if (ips.empty()) return Status(FI_ENODATA);
  if (room == Room::kOne) ips.resize(1);
  return ips;
}

std::string explain_addresses(const InterfaceFilter& filter, std::span<const Ip> given) {
  const HostView host = HostView::of_this_host();
  std::vector<RankedAddress> ranked = rank_addresses(host, Room::kSeveral);
  std::set<Ip> suitable;
  for (const RankedAddress& each : choose_addresses(host, filter, AF_UNSPEC, Room::kSeveral))
    suitable.insert(each.address.ip());
  const auto place_of = [&](const RankedAddress& each) {
    return std::ranges::find(given, each.address.ip());
  };
  order_by(ranked, place_of);
  const bool is_narrowed = !filter.wanted.empty() && filter.wanted.front().is_domain_name;
  const char* const left_out =
      is_narrowed ? "the domain's name or FI_TETHER_IFACE leaves it out" : "FI_TETHER_IFACE leaves it out";
  std::string text;
  for (const RankedAddress& each : ranked) {
    const auto& [address, standing] = each;
    const bool is_given = place_of(each) != given.end();
    text +=
        std::string(is_given ? "given: " : "not given: ") + address.ip().text() + " on " +
        in_quotes(address.interface) + ": " +
        (is_given || filter.allows(address.interface, address.ip())
             ? kReasonsForRank.at(static_cast<size_t>(standing))
             : left_out) +
        (!is_given && suitable.contains(address.ip()) ? "; others take its place in the endpoint's address\n"
                                                      : "\n");
  }
  return text;
}

}  // namespace tether
