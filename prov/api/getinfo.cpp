// fi_getinfo: whether we meet the hints, and with which addresses.
#include "api/getinfo.hpp"

#include "api/address_format.hpp"
#include "api/hints.hpp"
#include "api/named_interface.hpp"
#include "api/nic_info.hpp"
#include "api/process.hpp"
#include "api/provider.hpp"
#include "base/address_choice.hpp"
#include "base/log.hpp"
#include "session/network.hpp"

namespace tether {
namespace {

// libfabric's private flag on the queries of a provider that would layer itself over ours. We are whole
// already, and the layered entry would be listed first.
constexpr uint64_t kFromLayeringProvider = uint64_t{1} << 59;

struct Ends {
  std::optional<Address> source;
  std::optional<Address> destination;
};

// Node and service name one end, and the hints may name the other.
Result<Ends> named_ends(const InfoQuery& query, const fi_info& hints, AddressFormat format) {
  const bool named = query.node != nullptr || query.service != nullptr;
  const bool names_source = (query.flags & FI_SOURCE) != 0;
  Ends ends;
  if (hints.src_addr != nullptr && (!named || !names_source)) {
    ends.source = format.decode(hints.src_addr, hints.src_addrlen);
    if (!ends.source) return Status(FI_ENODATA);
  }
  if (hints.dest_addr != nullptr && (!named || names_source)) {
    ends.destination = format.decode(hints.dest_addr, hints.dest_addrlen);
    if (!ends.destination) return Status(FI_ENODATA);
  }
  if (!named) return ends;

  const std::optional<Address>& other = names_source ? ends.destination : ends.source;
  const int family = other && !format.is_native() ? other->ips.front().family() : format.family();
  auto address =
      resolve(query.node, query.service, family, names_source, (query.flags & FI_NUMERICHOST) != 0);
  if (!address.ok()) return address.status();
  (names_source ? ends.source : ends.destination) = *address;
  return ends;
}

// Asks the kernel at most once in a query, and only if the answer needs it.
class LazyHostView {
 public:
  const HostView& get() {
    if (!view_) view_ = HostView::of_this_host();
    return *view_;
  }

 private:
  std::optional<HostView> view_;
};

struct ChosenSource {
  Address address;
  Ip best;  // an address does not keep its IPs in the order of their ranks
};

bool allows_several(const InterfaceFilter& filter, int family, const HostView& host) {
  const std::vector<RankedAddress> allowed = choose_addresses(host, filter, family, Room::kSeveral);
  return std::ranges::any_of(allowed, [&](const RankedAddress& each) {
    return each.address.index != allowed.front().address.index;
  });
}

Result<ChosenSource> choose_source(const Ends& ends, AddressFormat format, const Params& params,
                                   LazyHostView& host) {
  const bool is_wildcard = ends.source && ends.source->ips.front().is_any();
  if (ends.source && !is_wildcard) {
    Address source = *ends.source;
    source.ips.erase(std::ranges::remove_if(source.ips, std::not_fn(is_local)).begin(), source.ips.end());
    if (source.ips.empty()) return Status(FI_ENODATA);
    return ChosenSource{source, source.ips.front()};
  }
  // In a sockaddr only the wildcard can stand for several interfaces, which the endpoint then listens at.
  if (is_wildcard && (params.interfaces.empty() ||
                      (!format.is_native() &&
                       allows_several(params.interfaces, ends.source->ips.front().family(), host.get()))))
    return ChosenSource{*ends.source, ends.source->ips.front()};

  const std::optional<Address>& named = ends.source ? ends.source : ends.destination;
  if (!is_wildcard && named && params.interfaces.empty() &&
      (!format.is_native() || named->ips.front().is_loopback())) {
    // With one IP to give, or a peer that may have only loopback, take the one that leads to the peer.
    if (auto ip = route_source(named->ips.front()); ip.ok()) return ChosenSource{Address::at({*ip, 0}), *ip};
  }
  auto ips = usable_ips(host.get(), params.interfaces,
                        named && !format.is_native() ? named->ips.front().family() : format.family(),
                        format.is_native() ? Room::kSeveral : Room::kOne);
  if (!ips.ok()) return ips.status();
  return ChosenSource{Address::with_ips(*ips, is_wildcard ? ends.source->port : 0), ips->front()};
}

// The first RDMA port, or else the interface that TCP would use at `source`. Loopback is no NIC.
std::optional<NicFacts> first_nic(const RdmaPorts& ports, const Ip& source, const Params& params,
                                  LazyHostView& host) {
  if (!ports.usable.empty()) return NicFacts::of(ports.usable.front());
  if (!params.links[LinkKind::kTcp] || source.is_loopback()) return std::nullopt;
  std::optional<std::string> device;
  if (source.is_any()) {
    const auto ranked = choose_addresses(host.get(), params.interfaces, source.family(), Room::kOne);
    if (!ranked.empty()) device = ranked.front().address.device();
  } else {
    device = device_with(source);
  }
  if (!device) return std::nullopt;
  const DeviceDetails details = details_of(*device);
  return details.is_loopback ? std::nullopt : std::optional(NicFacts::of(details));
}

// FI_EP_RDM comes first, since programs that name no type take the first entry.
std::vector<fi_ep_type> types_that_meet(const fi_info& hints, const Params& params) {
  std::vector<fi_ep_type> types;
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG}) {
    if (const char* const unmet = unmet_hint(hints, type, params)) {
      log_info("%s does not meet the hints in %s", type == FI_EP_RDM ? "FI_EP_RDM" : "FI_EP_MSG", unmet);
    } else {
      types.push_back(type);
    }
  }
  return types;
}

}  // namespace

int get_info(const InfoQuery& query, fi_info** result) {
  // Before 1.5 the error entries were shorter. Intel MPI's first query, though, is for version 0.
  const bool too_old = query.version != 0 && query.version < FI_VERSION(1, 5);
  if (too_old || (query.flags & kFromLayeringProvider) != 0) return -FI_ENODATA;
  warn_of_misspelt_variables();
  auto params = current_params();
  if (!params.ok()) return -FI_ENODATA;

  const fi_info hints = query.hints != nullptr ? *query.hints : fi_info{};
  const auto asked_format = AddressFormat::from(hints.addr_format);
  const char* const interface = interface_named_in(hints);
  LazyHostView host;
  if (interface != nullptr) {
    const int family = asked_format ? asked_format->family() : AF_UNSPEC;
    if (!may_use_interface(interface, family, params->interfaces, host.get())) return -FI_ENODATA;
    params->interfaces = params->interfaces.narrowed_to(interface);
  }
  DeviceTable devices;
  auto ports = usable_rdma_ports(*params, devices);
  if (!ports.ok()) return -FI_ENODATA;

  const std::vector<fi_ep_type> types = types_that_meet(hints, *params);
  if (types.empty() || !asked_format) return -FI_ENODATA;
  const auto opened =
      Process::instance().first_opened({hints.fabric_attr != nullptr ? hints.fabric_attr->fabric : nullptr,
                                        hints.domain_attr != nullptr ? hints.domain_attr->domain : nullptr});
  if (!opened) {
    log_info("the fabric or the domain in the hints is not one of ours that is open");
    return -FI_ENODATA;
  }
  auto ends = named_ends(query, hints, *asked_format);
  if (!ends.ok()) return -FI_ENODATA;
  if (interface != nullptr && ends->source &&
      !confine_to_interface(*ends->source, interface, params->interfaces, host.get()))
    return -FI_ENODATA;
  auto source = choose_source(*ends, *asked_format, *params, host);
  if (!source.ok()) return -FI_ENODATA;

  const AddressFormat format = asked_format->narrowed_to(source->address.ips.front());
  const std::optional<NicFacts> nic = first_nic(*ports, source->best, *params, host);
  // Mercury gives an interface's sockaddr as the source, and then looks for a domain of that name.
  std::vector<std::string> domains{interface != nullptr ? interface : kProviderName};
  if (interface == nullptr && !format.is_native() && ends->source && !ends->source->ips.front().is_any()) {
    if (auto owner = usable_interface_with(source->best, params->interfaces, host.get()))
      domains.push_back(*owner);
  }
  Info list;
  for (size_t place = domains.size() * types.size(); place-- > 0;) {
    Info info = describe_offer(hints, types[place % types.size()], *params, !ports->usable.empty());
    const std::string& domain = domains[place / types.size()];
    info->fabric_attr->fabric = opened->fabric;
    info->domain_attr->domain = opened->domain;
    info->domain_attr->name = static_cast<char*>(allocated_copy(domain.c_str(), domain.size() + 1));
    info->addr_format = format.value();
    format.store(source->address, info->src_addr, info->src_addrlen);
    if (ends->destination) format.store(*ends->destination, info->dest_addr, info->dest_addrlen);
    if (nic) info->nic = std::make_unique<NicInfo>(*nic).release();
    info->next = list.release();
    list = std::move(info);
  }
  *result = list.release();
  return 0;
}

}  // namespace tether
