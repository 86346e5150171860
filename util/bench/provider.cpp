// Writes the hints, and chooses among the entries that fi_getinfo gives for them.
#include "util/bench/provider.hpp"

#include <rdma/fi_errno.h>
#include <strings.h>

#include <cstring>
#include <stdexcept>

#include "util/bench/sockets.hpp"

namespace tether::bench {
namespace {

std::string describe_hints(const fi_info& hints) {
  std::string text = hints.ep_attr->type == FI_EP_MSG ? "connections" : "reliable tagged messages";
  if ((hints.caps & FI_RMA) != 0) text += " and RMA";
  if ((hints.caps & FI_ATOMIC) != 0) text += " and atomics";
  if (hints.rx_attr->size > 0) text += " and room for " + std::to_string(hints.rx_attr->size) + " receives";
  return text;
}

bool is_at(const fi_info& info, const std::string& ip) {
  const bool has_ip = info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6;
  return has_ip && info.src_addr != nullptr && ip_of(info.src_addr, info.src_addrlen) == ip;
}

// Asked for "tcp", libfabric also offers "tcp;ofi_rxm", which is another provider with other figures.
// Socket providers list one entry per interface. Of the others' entries, the first is best.
const fi_info* choose(const fi_info& entries, const Needs& needs) {
  const fi_info* first = nullptr;
  for (const fi_info* entry = &entries; entry != nullptr; entry = entry->next) {
    if (strcasecmp(entry->fabric_attr->prov_name, needs.provider.c_str()) != 0) continue;
    if (is_at(*entry, needs.ip)) return entry;
    if (first == nullptr) first = entry;
  }
  if (first != nullptr) return first;
  throw std::runtime_error("libfabric offers only '" + std::string(entries.fabric_attr->prov_name) +
                           "' for '" + needs.provider + "'; give that name to measure it");
}

}  // namespace

Owned<fi_info> make_hints(const Needs& needs) {
  Owned<fi_info> hints = own(fi_allocinfo());
  hints->caps = (needs.type == FI_EP_MSG ? FI_MSG : FI_TAGGED | FI_DIRECTED_RECV) | needs.caps;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = needs.type;
  hints->tx_attr->msg_order = FI_ORDER_SAS;
  hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->rx_attr->size = needs.receives;
  hints->domain_attr->threading = needs.threading;
  hints->domain_attr->data_progress = needs.progress;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  if (needs.caps != 0) hints->domain_attr->mr_mode |= FI_MR_ENDPOINT;
  hints->fabric_attr->prov_name = strdup(needs.provider.c_str());
  return hints;
}

Owned<fi_info> get_info(const fi_info& hints) {
  fi_info* entries = nullptr;
  const int result = fi_getinfo(kApiVersion, nullptr, nullptr, 0, &hints, &entries);
  if (result < 0 && result != -FI_ENODATA) throw_fabric_error("fi_getinfo", result);
  if (entries != nullptr) return own(entries);
  throw std::runtime_error("libfabric has no provider '" + std::string(hints.fabric_attr->prov_name) +
                           "' with " + describe_hints(hints) +
                           " (see fi_info -l; a plugin is found through FI_PROVIDER_PATH)");
}

Owned<fi_info> find_provider(const Needs& needs) {
  const Owned<fi_info> entries = get_info(*make_hints(needs));
  return own(fi_dupinfo(choose(*entries, needs)));
}

}  // namespace tether::bench
