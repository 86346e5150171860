// What fi_getinfo offers, and which hints it refuses.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "harness/party.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(getinfo);

namespace {

constexpr uint64_t kPrimaryCaps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
constexpr uint64_t kBothScopes = FI_LOCAL_COMM | FI_REMOTE_COMM;

Owned<fi_info> must_match(const fi_info* hints, uint32_t version = kApiVersion,
                          Where where = Where::current()) {
  Answer answer = get_info(hints, {}, version);
  check_ok(answer.result, "fi_getinfo", where);
  for (const fi_info* entry = answer.info.get(); entry != nullptr; entry = entry->next) {
    check_text(entry->fabric_attr->prov_name, "tether", where);
  }
  return std::move(answer.info);
}

}  // namespace

Test(getinfo, without_hints_it_shows_everything_and_accepts_that_back) {
  for (const uint32_t version : {uint32_t{0}, uint32_t{FI_VERSION(1, 5)}, fi_version()}) {
    const Case name("API %u.%u", FI_MAJOR(version), FI_MINOR(version));
    const auto info = must_match(nullptr, version);
    check_eq(info->ep_attr->type, FI_EP_RDM, "the endpoint type");
    check_has(info->caps, FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_DIRECTED_RECV | kBothScopes, "caps");
    check_has(info->domain_attr->caps, kBothScopes, "the domain's caps");
    check_eq(info->tx_attr->caps & (FI_RECV | FI_DIRECTED_RECV | FI_SOURCE | kBothScopes), 0,
             "stray transmit caps");
    check_eq(info->rx_attr->caps & (FI_SEND | kBothScopes), 0, "stray receive caps");
    check_eq(info->mode | info->tx_attr->mode | info->rx_attr->mode | info->domain_attr->mode, 0, "mode");
    check_text(info->fabric_attr->name, "tether");
    check_text(info->domain_attr->name, "tether");
    check_has(info->tx_attr->msg_order & info->rx_attr->msg_order, FI_ORDER_SAS, "msg_order");
    check_eq(info->tx_attr->inject_size, 4096, "inject_size");
    check_eq(info->tx_attr->iov_limit, 8, "the transmit iov_limit");
    check_eq(info->rx_attr->iov_limit, 8, "the receive iov_limit");
    check_eq(info->domain_attr->cq_data_size, 8, "cq_data_size");
    check(info->ep_attr->max_msg_size > size_t{5} << 30, "max_msg_size is too small");
    check(info->ep_attr->mem_tag_format >> 63 == 1, "the tag has fewer than 64 bits");
    check(info->src_addr != nullptr && info->src_addrlen > 0, "there is no source address");
    if (version != 0) check_eq(must_match(info.get(), version)->caps, info->caps, "caps, when handed back");
  }
}

Test(getinfo, it_offers_rdm_and_then_msg_each_with_rma_and_ordered_atomics) {
  constexpr uint64_t kAtomicOrders =
      FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
  const auto list = must_match(nullptr);
  const fi_info* info = list.get();
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG}) {
    if (info == nullptr) fail("an endpoint type is missing");
    check_eq(info->ep_attr->type, type, "the endpoint type");
    check_has(info->caps, FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_FENCE | FI_MULTI_RECV, "caps");
    check_eq(info->caps & FI_SOURCE_ERR, 0, "FI_SOURCE_ERR, unasked");
    check_has(info->tx_attr->msg_order & info->rx_attr->msg_order, kAtomicOrders, "msg_order");
    check_eq(info->tx_attr->rma_iov_limit, 8, "rma_iov_limit");
    check_eq(info->domain_attr->mr_iov_limit, 1, "mr_iov_limit");
    info = info->next;
  }
  check(info == nullptr, "there is a third entry");
}

Test(getinfo, hints_that_cannot_be_met_give_no_data) {
  constexpr size_t kTooMany = ~size_t{0} - 1;
  constexpr struct {
    const char* name;
    void (*change)(fi_info& hints);
  } kCases[] = {
      {"device memory", [](fi_info& hints) { hints.caps |= FI_HMEM; }},
      {"multicast", [](fi_info& hints) { hints.caps |= FI_MULTICAST; }},
      {"an undefined capability", [](fi_info& hints) { hints.caps |= uint64_t{1} << 38; }},
      {"device memory to transmit", [](fi_info& hints) { hints.tx_attr->caps = FI_MSG | FI_HMEM; }},
      {"device memory to receive", [](fi_info& hints) { hints.rx_attr->caps = FI_MSG | FI_HMEM; }},
      {"datagrams", [](fi_info& hints) { hints.ep_attr->type = FI_EP_DGRAM; }},
      {"a foreign protocol", [](fi_info& hints) { hints.ep_attr->protocol = FI_PROTO_PSMX2; }},
      {"a foreign address format", [](fi_info& hints) { hints.addr_format = FI_ADDR_PSMX2; }},
      {"another fabric", [](fi_info& hints) { hints.fabric_attr->name = strdup("other"); }},
      {"another domain", [](fi_info& hints) { hints.domain_attr->name = strdup("other"); }},
      {"a longer inject", [](fi_info& hints) { hints.tx_attr->inject_size = 4097; }},
      {"a longer gather", [](fi_info& hints) { hints.tx_attr->iov_limit = 9; }},
      {"a longer scatter", [](fi_info& hints) { hints.rx_attr->iov_limit = 9; }},
      {"more CQ data", [](fi_info& hints) { hints.domain_attr->cq_data_size = 9; }},
      {"longer keys", [](fi_info& hints) { hints.domain_attr->mr_key_size = 4096; }},
      {"more error data", [](fi_info& hints) { hints.domain_attr->max_err_data = 4096; }},
      {"longer messages", [](fi_info& hints) { hints.ep_attr->max_msg_size = kTooMany; }},
      {"many transmit contexts", [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = 1000; }},
      {"receives that complete in order",
       [](fi_info& hints) { hints.rx_attr->comp_order = FI_ORDER_STRICT; }},
      {"sends that complete in order", [](fi_info& hints) { hints.tx_attr->comp_order = FI_ORDER_STRICT; }},
  };
  must_match(make_hints().get());
  for (const auto& test : kCases) {
    const Case name("%s", test.name);
    const auto hints = make_hints();
    test.change(*hints);
    check_eq(get_info(hints.get()).result, -FI_ENODATA, "fi_getinfo");
  }
  for (unsigned minor = 0; minor <= 4; ++minor) {
    const Case name("API 1.%u", minor);
    check_eq(get_info(make_hints().get(), {}, FI_VERSION(1, minor)).result, -FI_ENODATA, "fi_getinfo");
  }
}

Test(getinfo, choices_come_back_as_asked) {
  const auto hints = make_hints();
  for (const fi_threading threading :
       {FI_THREAD_SAFE, FI_THREAD_FID, FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT}) {
    hints->domain_attr->threading = threading;
    check_eq(must_match(hints.get())->domain_attr->threading, threading, "threading");
  }
  for (const fi_av_type type : {FI_AV_MAP, FI_AV_TABLE}) {
    hints->domain_attr->av_type = type;
    check_eq(must_match(hints.get())->domain_attr->av_type, type, "av_type");
  }
  for (const uint32_t format : {FI_SOCKADDR_IN, FI_FORMAT_UNSPEC}) {
    hints->addr_format = format;
    check_eq(must_match(hints.get())->addr_format, format, "addr_format");
  }
  for (const uint64_t caps : {FI_MSG, FI_TAGGED, FI_TAGGED | FI_DIRECTED_RECV}) {
    hints->caps = caps;
    const auto info = must_match(hints.get());
    check_eq(info->caps & kPrimaryCaps, caps, "the primary caps");
    check_has(info->caps, FI_SEND | FI_RECV, "the directions");
  }
  hints->caps = FI_MSG | FI_SEND;
  check_eq(must_match(hints.get())->caps & (FI_SEND | FI_RECV), FI_SEND, "the directions");
}

Test(getinfo, keys_come_back_as_copies_but_never_the_one_from_the_environment) {
  const auto key_in = [](const auto* attributes) {
    return std::string(attributes->auth_key, attributes->auth_key + attributes->auth_key_size);
  };
  const Variable variable("FI_TETHER_AUTH_KEY", "from the environment");
  for (const fi_ep_type type : kPartyTypes) {
    for (const Keys& keys : {Keys{"One", "Another"}, {.endpoint = "One"}, {}}) {
      const auto info = must_match(hints_with(keys, type).get());
      check_text(key_in(info->ep_attr), keys.endpoint.c_str());
      check_text(key_in(info->domain_attr), keys.domain.c_str());
    }
  }
}

Test(getinfo, the_hints_of_an_mpi_are_met_with_no_mode_bit) {
  const auto hints =
      make_hints({.caps = FI_TAGGED | FI_DIRECTED_RECV | kBothScopes, .op_flags = FI_COMPLETION});
  hints->mode = ~uint64_t{0};
  hints->tx_attr->op_flags |= FI_DELIVERY_COMPLETE;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->cq_data_size = 4;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->data_progress = hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  const auto info = must_match(hints.get(), FI_VERSION(1, 5));
  check_has(info->caps, hints->caps, "caps");
  check_eq(info->mode, 0, "mode");
  check_eq(info->domain_attr->mr_mode & ~hints->domain_attr->mr_mode, 0,
           "mr_mode bits that were not offered");
  check_eq(info->tx_attr->op_flags, FI_COMPLETION | FI_DELIVERY_COMPLETE, "the transmit op_flags");
  check_eq(info->rx_attr->op_flags, FI_COMPLETION, "the receive op_flags");
  check_eq(info->domain_attr->resource_mgmt, FI_RM_ENABLED, "resource_mgmt");
  check_eq(info->domain_attr->data_progress, FI_PROGRESS_MANUAL, "data_progress");
  check_eq(info->domain_attr->max_ep_tx_ctx, 1, "max_ep_tx_ctx");
  check_eq(must_match(make_hints().get())->domain_attr->mr_mode, 0, "mr_mode when none is offered");

  fi_info bare{};  // Every attribute pointer is null.
  bare.caps = FI_TAGGED;
  check_has(must_match(&bare)->caps, FI_TAGGED, "caps");
}

Test(getinfo, the_choice_of_links_changes_nothing_that_it_reports) {
  const auto describe = [] {
    const auto info = must_match(nullptr);
    std::string text = fi_tostr(&info->caps, FI_TYPE_CAPS);
    text += fi_tostr(info->ep_attr, FI_TYPE_EP_ATTR);
    return text + std::to_string(info->addr_format);
  };
  const std::string by_default = describe();
  for (const Link& link : tested_links()) {
    const Variable links("FI_TETHER_LINKS", link.name);
    check_text(describe(), by_default.c_str());
  }
}

Test(getinfo, it_gives_the_first_fabric_and_domain_that_are_open) {
  const auto check_given = [](const fi_info* hints, const Domain* expected, Where where = Where::current()) {
    const auto list = must_match(hints, kApiVersion, where);
    for (const fi_info* info = list.get(); info != nullptr; info = info->next) {
      check(info->fabric_attr->fabric == (expected != nullptr ? expected->fabric.get() : nullptr),
            "the fabric is wrong", where);
      check(info->domain_attr->domain == (expected != nullptr ? expected->domain.get() : nullptr),
            "the domain is wrong", where);
    }
  };
  const auto hints = make_hints();
  check_given(hints.get(), nullptr);
  auto first = std::make_unique<Domain>();
  Domain second;
  check_given(hints.get(), first.get());
  check_given(nullptr, first.get());
  hints->domain_attr->domain = second.domain.get();
  check_given(hints.get(), &second);
  hints->fabric_attr->fabric = first->fabric.get();
  check_eq(get_info(hints.get()).result, -FI_ENODATA, "fi_getinfo with a domain of another fabric");
  hints->domain_attr->domain = nullptr;
  hints->fabric_attr->fabric = second.fabric.get();
  check_given(hints.get(), &second);
  first.reset();
  check_given(nullptr, &second);
  second.domain.reset();
  check_given(nullptr, &second);
  second.fabric.reset();
  check_given(nullptr, nullptr);
}

// The headers of this build may lack these fields and the symbol that takes them.
Test(getinfo, hints_of_later_versions_that_cannot_be_met_give_no_data) {
  if (fi_version() < FI_VERSION(2, 0)) skip("it needs libfabric 2");
  const auto latest_getinfo = reinterpret_cast<decltype(&fi_getinfo)>(dlsym(RTLD_DEFAULT, "fi_getinfo"));
  constexpr size_t kMaxEpAuthKeyAt = offsetof(fi_domain_attr, tclass) + sizeof(size_t);
  constexpr size_t kMaxGroupIdAt = kMaxEpAuthKeyAt + sizeof(size_t);
  for (const size_t offset : {kMaxGroupIdAt, kMaxEpAuthKeyAt}) {
    for (const uint32_t value : {0, 2}) {
      const Case name("%u at offset %zu", value, offset);
      const auto hints = make_hints();
      std::memcpy(reinterpret_cast<char*>(hints->domain_attr) + offset, &value, sizeof value);
      fi_info* info = nullptr;
      const int result = latest_getinfo(FI_VERSION(2, 0), nullptr, nullptr, 0, hints.get(), &info);
      fi_freeinfo(info);
      check_eq(result, value == 0 ? 0 : -FI_ENODATA, "fi_getinfo");
    }
  }
}
