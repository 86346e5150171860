// Finds a provider, opens an endpoint on it and reads its completions.
#include "util/bench/endpoint.hpp"

#include <netinet/in.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <strings.h>

#include <new>
#include <stdexcept>
#include <string_view>

namespace tether::bench {
namespace {

constexpr std::uint32_t kApiVersion = FI_VERSION(1, 17);
constexpr std::size_t kCompletionsPerPoll = 64;

void describe_needs(fi_info& hints, std::size_t receives) {
  hints.caps = FI_TAGGED | FI_DIRECTED_RECV;
  hints.mode = FI_CONTEXT | FI_CONTEXT2;
  hints.ep_attr->type = FI_EP_RDM;
  hints.tx_attr->msg_order = FI_ORDER_SAS;
  hints.rx_attr->msg_order = FI_ORDER_SAS;
  hints.rx_attr->size = receives;
  hints.domain_attr->threading = FI_THREAD_DOMAIN;
  hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints.domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
}

bool on_loopback(const fi_info& info) {
  if (info.addr_format != FI_SOCKADDR_IN || info.src_addr == nullptr) return false;
  return static_cast<const sockaddr_in*>(info.src_addr)->sin_addr.s_addr == htonl(INADDR_LOOPBACK);
}

// Asked for "tcp", libfabric also offers "tcp;ofi_rxm", which is another provider with other figures.
// Socket providers list one entry per interface. The others have no loopback entry, and their first is best.
const fi_info* choose(const fi_info* entries, const std::string& provider) {
  const fi_info* first = nullptr;
  for (const fi_info* entry = entries; entry != nullptr; entry = entry->next) {
    if (strcasecmp(entry->fabric_attr->prov_name, provider.c_str()) != 0) continue;
    if (on_loopback(*entry)) return entry;
    if (first == nullptr) first = entry;
  }
  if (first != nullptr) return first;
  if (entries == nullptr) throw std::runtime_error("libfabric offers nothing for '" + provider + "'");
  throw std::runtime_error("libfabric offers only '" + std::string(entries->fabric_attr->prov_name) +
                           "' for '" + provider + "'; give that name to measure it");
}

}  // namespace

Endpoint::Handle<fi_info> Endpoint::find(const std::string& provider, std::size_t receives) {
  const Handle<fi_info> hints(fi_allocinfo());
  if (!hints) throw std::bad_alloc();
  describe_needs(*hints, receives);
  hints->fabric_attr->prov_name = strdup(provider.c_str());
  // Tether's entries cover all interfaces unless this narrows them. A setting of the user's stands.
  setenv("FI_TETHER_IFACE", "lo", 0);

  fi_info* entries = nullptr;
  const int result = fi_getinfo(kApiVersion, nullptr, nullptr, 0, hints.get(), &entries);
  if (result == -FI_ENODATA) {
    const std::string room = receives > 0 ? " and room for " + std::to_string(receives) + " receives" : "";
    throw std::runtime_error("libfabric has no provider '" + provider + "' with reliable tagged messages" +
                             room + " (see fi_info -l; a plugin is found through FI_PROVIDER_PATH)");
  }
  check("fi_getinfo", result);
  const Handle<fi_info> owner(entries);
  Handle<fi_info> chosen(fi_dupinfo(choose(entries, provider)));
  if (!chosen) throw std::bad_alloc();
  return chosen;
}

Endpoint::Endpoint(const std::string& provider, std::size_t receives)
    : info_(find(provider, receives)), inject_size_(info_->tx_attr->inject_size) {
  const auto open = []<typename Object>(Handle<Object>& handle, const char* call, auto opener, auto... args) {
    Object* object = nullptr;
    check(call, opener(args..., &object, nullptr));
    handle.reset(object);
  };
  fi_cq_attr cq_attr{};
  cq_attr.format = FI_CQ_FORMAT_TAGGED;
  fi_av_attr av_attr{};
  av_attr.type = FI_AV_TABLE;

  open(fabric_, "fi_fabric", fi_fabric, info_->fabric_attr);
  open(domain_, "fi_domain", fi_domain, fabric_.get(), info_.get());
  open(cq_, "fi_cq_open", fi_cq_open, domain_.get(), &cq_attr);
  open(av_, "fi_av_open", fi_av_open, domain_.get(), &av_attr);
  open(endpoint_, "fi_endpoint", fi_endpoint, domain_.get(), info_.get());
  check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &cq_->fid, FI_TRANSMIT | FI_RECV));
  check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &av_->fid, 0));
  check("fi_enable", fi_enable(endpoint_.get()));
}

Address Endpoint::address() const {
  Address address{};
  std::size_t size = address.size();
  check("fi_getname", fi_getname(&endpoint_->fid, address.data(), &size));
  return address;
}

void Endpoint::set_peer(const Address& address) {
  const int inserted = fi_av_insert(av_.get(), address.data(), 1, &peer_, 0, nullptr);
  check("fi_av_insert", inserted == 0 ? -FI_EADDRNOTAVAIL : inserted);
}

void Endpoint::poll() {
  std::array<fi_cq_tagged_entry, kCompletionsPerPoll> entries;
  const ssize_t count = fi_cq_read(cq_.get(), entries.data(), entries.size());
  if (count == -FI_EAGAIN) return;
  if (count == -FI_EAVAIL) throw_failed_completion();
  check("fi_cq_read", count);
  for (const fi_cq_tagged_entry& entry : std::span(entries).first(static_cast<std::size_t>(count))) {
    const auto* message = static_cast<const Message*>(entry.op_context);
    if ((entry.flags & FI_RECV) != 0 && entry.len != message->bytes.size()) {
      throw std::runtime_error("a message arrived with the wrong length, " + std::to_string(entry.len));
    }
  }
  pending_ -= count;
}

void Endpoint::cut_link() {
  const int result = extension().cut_link(endpoint_.get(), peer_);
  if (result == -FI_EOPNOTSUPP)
    throw std::runtime_error("shared memory cannot be reset (see FI_TETHER_LINKS)");
  check("cut_link", result);
}

std::uint64_t Endpoint::reconnects() {
  fi_tether_stats statistics{};
  check("get_stats",
        extension().get_stats(endpoint_.get(), FI_TETHER_LINK_NONE, &statistics, sizeof statistics));
  return statistics.reconnects;
}

const fi_tether_ops& Endpoint::extension() {
  if (extension_ != nullptr) return *extension_;
  void* opened = nullptr;
  if (std::string_view(provider()) != FI_TETHER_PROV_NAME ||
      fi_open_ops(&endpoint_->fid, FI_TETHER_OPS_1, 0, &opened, nullptr) != 0) {
    throw std::runtime_error("this provider cannot reset a link: it has no " FI_TETHER_OPS_1);
  }
  extension_ = static_cast<const fi_tether_ops*>(opened);
  return *extension_;
}

void Endpoint::throw_error(const char* call, ssize_t result) {
  throw std::runtime_error(std::string(call) + ": " + fi_strerror(static_cast<int>(-result)));
}

void Endpoint::throw_failed_completion() const {
  fi_cq_err_entry entry{};
  check("fi_cq_readerr", fi_cq_readerr(cq_.get(), &entry, 0));
  throw_error((entry.flags & FI_RECV) != 0 ? "a receive failed" : "a send failed", -entry.err);
}

}  // namespace tether::bench
