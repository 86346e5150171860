// Holds an application's hints against what the provider offers.
#include "api/hints.hpp"

#include <strings.h>

#include "api/address_format.hpp"
#include "api/capabilities.hpp"
#include "api/later_fields.hpp"
#include "api/object.hpp"
#include "api/provider.hpp"
#include "proto/address_table.hpp"
#include "proto/atomics.hpp"
#include "wire/hello.hpp"
#include "wire/rts.hpp"

namespace tether {
namespace {

// Queues grow, and objects are limited only by memory and descriptors. These are for programs that size
// their own arrays by what we say.
constexpr size_t kUsualQueue = 1024;
constexpr size_t kLongestQueue = 1 << 24;
constexpr size_t kMostObjects = 1 << 16;

static_assert(sizeof(NativeAddress) == FI_TETHER_ADDR_SIZE);

constexpr uint64_t kAnyTagFormat = 0xaaaaaaaaaaaaaaaa;
constexpr int kProgressControlUnified = 3;  // since libfabric 2.0; a stricter kind of manual

// Any attribute pointer may be null, which asks for nothing.
template <class Attributes>
Attributes or_none(const Attributes* attributes) {
  return attributes != nullptr ? *attributes : Attributes{};
}

struct Asked {
  explicit Asked(const fi_info& hints)
      : tx(or_none(hints.tx_attr)),
        rx(or_none(hints.rx_attr)),
        endpoint(or_none(hints.ep_attr)),
        domain(or_none(hints.domain_attr)),
        fabric(or_none(hints.fabric_attr)) {}

  // The most contexts of one kind that an endpoint is to have for itself.
  size_t own_contexts() const {
    const auto own = [](size_t count) { return count != FI_SHARED_CONTEXT ? count : 0; };
    return std::max(
        {own(endpoint.tx_ctx_cnt), own(endpoint.rx_ctx_cnt), domain.max_ep_tx_ctx, domain.max_ep_rx_ctx});
  }
  bool shares_receives() const { return endpoint.rx_ctx_cnt == FI_SHARED_CONTEXT; }
  bool shares_contexts() const {
    return endpoint.tx_ctx_cnt == FI_SHARED_CONTEXT || shares_receives() || domain.max_ep_stx_ctx > 0 ||
           domain.max_ep_srx_ctx > 0;
  }
  bool orders_rma() const { return ((tx.msg_order | rx.msg_order) & kRmaOrders) != 0; }
  size_t largest_ordered() const { return orders_rma() ? kLargestMessage : kLargestAtomic; }

  fi_tx_attr tx;
  fi_rx_attr rx;
  fi_ep_attr endpoint;
  fi_domain_attr domain;
  fi_fabric_attr fabric;
};

bool within(uint64_t asked, uint64_t offered) { return (asked & ~offered) == 0; }
bool is_ours(const char* name) { return name == nullptr || strcasecmp(name, kProviderName) == 0; }

template <class T>
T asked_or(T asked, T otherwise) {
  return asked != T{} ? asked : otherwise;
}

char* our_name() { return static_cast<char*>(allocated_copy(kProviderName, std::strlen(kProviderName) + 1)); }

// No bit is needed, so those that a program merely can live with are cleared. But a hint with no other bits
// than FI_MR_BASIC's is that mode in its later spelling, and asks for it. And with FI_MR_ALLOCATED, RDMA
// registers a region once instead of for each transfer.
int mr_mode_for(int asked, bool has_rdma) {
  constexpr int kHonoured = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
  if (asked == kMrBasic || asked == kMrScalable) return asked;
  return ((asked & ~(kHonoured | FI_MR_ALLOCATED)) == 0 ? asked & kHonoured : 0) |
         (has_rdma ? asked & FI_MR_ALLOCATED : 0);
}

// A program may give only the size here, and the key itself when it opens the object.
template <class Attributes>
void copy_key(Attributes& attributes, const Attributes& asked) {
  attributes.auth_key_size = asked.auth_key_size;
  if (asked.auth_key != nullptr && asked.auth_key_size != 0)
    attributes.auth_key = static_cast<uint8_t*>(allocated_copy(asked.auth_key, asked.auth_key_size));
}

void describe_domain(fi_domain_attr& domain, const fi_domain_attr& asked, bool has_rdma) {
  domain.threading = asked_or(asked.threading, FI_THREAD_SAFE);
  domain.control_progress = asked.control_progress;
  if (number_in(asked.control_progress) == FI_PROGRESS_UNSPEC) domain.control_progress = FI_PROGRESS_MANUAL;
  domain.data_progress =
      number_in(asked.data_progress) == FI_PROGRESS_AUTO ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
  domain.resource_mgmt = asked_or(asked.resource_mgmt, FI_RM_ENABLED);
  domain.av_type = asked.av_type;
  domain.mr_mode = mr_mode_for(asked.mr_mode, has_rdma);
  domain.mr_key_size = sizeof(uint64_t);
  domain.cq_data_size = sizeof(uint64_t);
  domain.cq_cnt = domain.cntr_cnt = domain.ep_cnt = domain.tx_ctx_cnt = domain.rx_ctx_cnt = kMostObjects;
  domain.mr_cnt = kLongestQueue;
  domain.mr_iov_limit = 1;
  domain.max_err_data = kLargestPrivateData;
  domain.tclass = asked.tclass;
  copy_key(domain, asked);
}

// Several MPI libraries use whatever contexts are on offer, and gain nothing by them.
void describe_contexts(fi_info& info, const Asked& asked, const Params& params) {
  const bool is_scalable =
      info.ep_attr->type == FI_EP_RDM &&
      ((info.caps & FI_NAMED_RX_CTX) != 0 || asked.own_contexts() > 1 || params.offers_contexts);
  if (is_scalable) info.caps |= FI_NAMED_RX_CTX;
  if (asked.shares_receives()) info.caps &= ~kDirectedCaps;
  info.ep_attr->tx_ctx_cnt = asked_or<size_t>(asked.endpoint.tx_ctx_cnt, 1);
  info.ep_attr->rx_ctx_cnt = asked_or<size_t>(asked.endpoint.rx_ctx_cnt, 1);
  fi_domain_attr& domain = *info.domain_attr;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = is_scalable ? kMostContexts : 1;
  domain.max_ep_stx_ctx = domain.max_ep_srx_ctx =
      asked.shares_contexts() || params.offers_contexts ? kMostObjects : 0;
}

}  // namespace

const char* unmet_hint(const fi_info& hints, fi_ep_type type, const Params& params) {
  const Asked asked(hints);
  const auto& [tx, rx, endpoint, domain, fabric] = asked;
  const std::initializer_list<std::pair<const char*, bool>> checks{
      {"ep_attr->type", asked_or<int>(number_in(endpoint.type), type) == type},
      {"addr_format", AddressFormat::from(hints.addr_format).has_value()},
      {"caps", within(hints.caps | tx.caps | rx.caps, caps_of(type))},
      {"FI_SOURCE_ERR without FI_SOURCE", (hints.caps & (FI_SOURCE | FI_SOURCE_ERR)) != FI_SOURCE_ERR},
      {"tx_attr->op_flags", within(tx.op_flags, kTransmitOpFlags)},
      {"rx_attr->op_flags", within(rx.op_flags, kReceiveOpFlags | kCompletionLevels)},
      {"msg_order", within(tx.msg_order | rx.msg_order, kOrders | kRmaOrders)},
      {"comp_order", tx.comp_order == 0 && rx.comp_order == 0},
      {"inject_size", tx.inject_size <= inject_size(params)},
      {"size", std::max(tx.size, rx.size) <= kLongestQueue},
      {"iov_limit", std::max({tx.iov_limit, rx.iov_limit, tx.rma_iov_limit}) <= kIovLimit},
      {"mr_iov_limit", domain.mr_iov_limit <= 1},
      {"protocol", asked_or(endpoint.protocol, FI_PROTO_TETHER) == FI_PROTO_TETHER &&
                       endpoint.protocol_version <= WireHello::kVersion},
      {"max_msg_size", endpoint.max_msg_size <= kLargestMessage},
      {"max_order_*_size", std::max({endpoint.max_order_raw_size, endpoint.max_order_war_size,
                                     endpoint.max_order_waw_size}) <= asked.largest_ordered()},
      {"contexts of an endpoint", asked.own_contexts() <= (type == FI_EP_RDM ? kMostContexts : 1)},
      {"shared contexts", std::max(domain.max_ep_stx_ctx, domain.max_ep_srx_ctx) <= kMostObjects},
      {"FI_SHARED_CONTEXT with several contexts of the other kind",
       std::max(endpoint.tx_ctx_cnt, endpoint.rx_ctx_cnt) != FI_SHARED_CONTEXT ||
           std::min(endpoint.tx_ctx_cnt, endpoint.rx_ctx_cnt) <= 1 ||
           endpoint.tx_ctx_cnt == endpoint.rx_ctx_cnt},
      {"directed receives on a shared context",
       !asked.shares_receives() || ((hints.caps | rx.caps) & kDirectedCaps) == 0},
      {"auth_key_size", std::max(endpoint.auth_key_size, domain.auth_key_size) <= kLongestKey},
      {"fabric_attr->name", is_ours(fabric.name)},
      {"threading", number_in(domain.threading) <= FI_THREAD_ENDPOINT},
      {"progress", std::max(number_in(domain.control_progress), number_in(domain.data_progress)) <=
                       kProgressControlUnified},
      {"av_type", number_in(domain.av_type) <= FI_AV_TABLE},
      {"mr_key_size", domain.mr_key_size <= sizeof(uint64_t)},
      {"cq_data_size", domain.cq_data_size <= sizeof(uint64_t)},
      {"a count of objects", std::max({domain.cq_cnt, domain.cntr_cnt, domain.ep_cnt, domain.tx_ctx_cnt,
                                       domain.rx_ctx_cnt}) <= kMostObjects &&
                                 domain.mr_cnt <= kLongestQueue},
      {"max_err_data", domain.max_err_data <= kLargestPrivateData},
      {"max_ep_auth_key", kMaxEpAuthKey.get(hints.domain_attr, fi_version()) == 0},
      {"max_group_id", kMaxGroupId.get(hints.domain_attr, fi_version()) == 0},
      {"domain_attr->caps", within(domain.caps, caps_of(type) & (kDomainCaps | FI_AV_USER_ID))},
  };
  const auto* const unmet = std::ranges::find(checks, false, &std::pair<const char*, bool>::second);
  return unmet != checks.end() ? unmet->first : nullptr;
}

Info describe_offer(const fi_info& hints, fi_ep_type type, const Params& params, bool has_rdma) {
  Info info = copy_of(nullptr);
  const Asked asked(hints);
  info->caps = completed_caps(hints.caps != 0 ? hints.caps | asked.tx.caps | asked.rx.caps : 0, type);
  info->caps |= asked.domain.caps;
  info->handle = hints.handle;
  info->ep_attr->type = type;
  describe_contexts(*info, asked, params);
  const uint64_t orders = kOrders | (asked.orders_rma() ? kRmaOrders : 0);

  fi_tx_attr& tx = *info->tx_attr;
  tx.caps = info->caps & kTransmitCaps;
  tx.op_flags = asked.tx.op_flags;
  tx.msg_order = orders;
  tx.inject_size = inject_size(params);
  tx.size = std::max(asked.tx.size, kUsualQueue);
  tx.iov_limit = tx.rma_iov_limit = kIovLimit;
  tx.tclass = asked.tx.tclass;

  fi_rx_attr& rx = *info->rx_attr;
  rx.caps = info->caps & kReceiveCaps;
  rx.op_flags = asked.rx.op_flags;
  rx.msg_order = orders;
  rx.size = std::max(asked.rx.size, kUsualQueue);
  rx.iov_limit = kIovLimit;

  fi_ep_attr& endpoint = *info->ep_attr;
  endpoint.protocol = FI_PROTO_TETHER;
  endpoint.protocol_version = WireHello::kVersion;
  endpoint.max_msg_size = kLargestMessage;
  endpoint.max_order_raw_size = endpoint.max_order_war_size = endpoint.max_order_waw_size =
      asked.largest_ordered();
  endpoint.mem_tag_format = asked_or(asked.endpoint.mem_tag_format, kAnyTagFormat);
  copy_key(endpoint, asked.endpoint);

  describe_domain(*info->domain_attr, asked.domain, has_rdma);
  info->domain_attr->caps = info->caps & (kDomainCaps | FI_AV_USER_ID);
  // prov_name stays null: libfabric fills it in, and would report ours as a layer over itself.
  info->fabric_attr->name = our_name();
  return info;
}

}  // namespace tether
