// fi_getinfo: whether we meet the hints, and with which addresses.
#include "api/getinfo.hpp"

#include "api/address_format.hpp"
#include "api/hints.hpp"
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

Result<Address> choose_source(const Ends& ends, AddressFormat format, const Params& params) {
  const bool is_wildcard = ends.source && ends.source->ips.front().is_any();
  if (ends.source && !is_wildcard) {
    Address source = *ends.source;
    source.ips.erase(std::ranges::remove_if(source.ips, std::not_fn(is_local)).begin(), source.ips.end());
    if (source.ips.empty()) return Status(FI_ENODATA);
    return source;
  }
  if (is_wildcard && params.interfaces.empty()) return *ends.source;

  const std::optional<Address>& named = ends.source ? ends.source : ends.destination;
  if (!is_wildcard && named && params.interfaces.empty() &&
      (!format.is_native() || named->ips.front().is_loopback())) {
    // With one IP to give, or a peer that may have only loopback, take the one that leads to the peer.
    if (auto ip = route_source(named->ips.front()); ip.ok()) return Address::at({*ip, 0});
  }
  auto ips = usable_ips(params.interfaces,
                        named && !format.is_native() ? named->ips.front().family() : format.family(),
                        format.is_native() ? Room::kSeveral : Room::kOne);
  if (!ips.ok()) return ips.status();
  return Address::with_ips(*ips, is_wildcard ? ends.source->port : 0);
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
  DeviceTable devices;
  auto ports = params.ok() ? usable_rdma_ports(*params, devices) : params.status();
  if (!ports.ok()) return -FI_ENODATA;

  const fi_info hints = query.hints != nullptr ? *query.hints : fi_info{};
  const auto asked_format = AddressFormat::from(hints.addr_format);
  const std::vector<fi_ep_type> types = types_that_meet(hints, *params);
  if (types.empty()) return -FI_ENODATA;
  const auto opened =
      Process::instance().first_opened({hints.fabric_attr != nullptr ? hints.fabric_attr->fabric : nullptr,
                                        hints.domain_attr != nullptr ? hints.domain_attr->domain : nullptr});
  if (!opened) {
    log_info("the fabric or the domain in the hints is not one of ours that is open");
    return -FI_ENODATA;
  }
  auto ends = named_ends(query, hints, *asked_format);
  auto source = ends.ok() ? choose_source(*ends, *asked_format, *params) : ends.status();
  if (!source.ok()) return -FI_ENODATA;

  const AddressFormat format = asked_format->narrowed_to(source->ips.front());
  Info list;
  for (auto type = types.rbegin(); type != types.rend(); ++type) {
    Info info = describe_offer(hints, *type, *params, !ports->usable.empty());
    info->fabric_attr->fabric = opened->fabric;
    info->domain_attr->domain = opened->domain;
    info->addr_format = format.value();
    format.store(*source, info->src_addr, info->src_addrlen);
    if (ends->destination) format.store(*ends->destination, info->dest_addr, info->dest_addrlen);
    if (!ports->usable.empty()) info->nic = std::make_unique<NicInfo>(ports->usable.front()).release();
    info->next = list.release();
    list = std::move(info);
  }
  *result = list.release();
  return 0;
}

}  // namespace tether
