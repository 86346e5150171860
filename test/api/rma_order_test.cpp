// The FI_ORDER_RMA_* bits: reads, writes and atomics take effect in the order of posting.
#include <rdma/fi_atomic.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "harness/extension.hpp"
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(rma_order);

namespace {

constexpr uint64_t kRmaOrders = FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW;
constexpr size_t kLongestOrdered = 4 * kMiB + 9;  // Past this, a write waits to be asked for.

enum class Verb { kWrite, kInject, kAtomicWrite, kRead, kAtomicRead };

struct OrderedStep {
  [[nodiscard]] bool reads() const { return call == Verb::kRead || call == Verb::kAtomicRead; }

  const char* name;
  Verb call;
  size_t size;
};

constexpr OrderedStep kShortRead{"a short read", Verb::kRead, 8};
constexpr OrderedStep kOrderedSteps[] = {
    {"a short write", Verb::kWrite, 8},         {"an inject", Verb::kInject, 8},
    {"an atomic write", Verb::kAtomicWrite, 8}, {"a middling write", Verb::kWrite, kMiddling},
    {"a long write", Verb::kWrite, kLarge},     kShortRead,
    {"an atomic read", Verb::kAtomicRead, 8},   {"a middling read", Verb::kRead, kMiddling},
    {"a long read", Verb::kRead, kLarge}};
constexpr OrderedStep kLongestSteps[] = {{"the longest write", Verb::kWrite, kLongestOrdered},
                                         {"the longest read", Verb::kRead, kLongestOrdered}};

// Posts operations on the last bytes of a region, which a long transfer reaches last, and checks them against
// a copy that is changed in the order of posting.
class OrderedAccesses {
 public:
  OrderedAccesses(Endpoint& from, Endpoint& to, size_t size)
      : ep_(from.ep()), peer_(from.peer(to)), region_(to, size), model_(size, static_cast<char>(kBlank)) {}

  const Operation& add(const OrderedStep& step) {
    const size_t offset = model_.size() - step.size;
    Posted& posted = posted_.emplace_back();
    posted.done = step.call == Verb::kInject;
    posted.bytes.assign(step.size, ++value_);
    if (!step.reads()) model_.replace(offset, step.size, posted.bytes);
    posted.expected = model_.substr(offset);
    post([&] { return try_post(step.call, posted, region_.base + offset); });
    return posted;
  }

  // The target's program changes its memory.
  void overwrite() {
    model_.assign(model_.size(), ++value_);
    std::memset(region_.bytes(), value_, model_.size());
  }

  void finish() {
    add(kShortRead);  // An inject has no completion.
    for (; !posted_.empty(); posted_.pop_front()) {
      posted_.front().wait();
      check(posted_.front().bytes == posted_.front().expected, "a read saw the memory of another moment");
    }
    check(std::memcmp(region_.bytes(), model_.data(), model_.size()) == 0, "an earlier write came last");
  }

 private:
  struct Posted : Operation {
    std::string bytes;
    std::string expected;
  };

  ssize_t try_post(Verb call, Posted& posted, uint64_t address) const {
    char* const bytes = posted.bytes.data();
    const size_t size = posted.bytes.size();
    const uint64_t key = region_.key;
    switch (call) {
      case Verb::kWrite:
        return fi_write(ep_, bytes, size, nullptr, peer_, address, key, &posted.context);
      case Verb::kInject:
        return fi_inject_write(ep_, bytes, size, peer_, address, key);
      case Verb::kAtomicWrite:
        return fi_atomic(ep_, bytes, size, nullptr, peer_, address, key, FI_UINT8, FI_ATOMIC_WRITE,
                         &posted.context);
      case Verb::kRead:
        return fi_read(ep_, bytes, size, nullptr, peer_, address, key, &posted.context);
      case Verb::kAtomicRead:
        break;
    }
    return fi_fetch_atomic(ep_, nullptr, size, nullptr, bytes, nullptr, peer_, address, key, FI_UINT8,
                           FI_ATOMIC_READ, &posted.context);
  }

  fid_ep* ep_;
  fi_addr_t peer_;
  Region region_;
  std::string model_;
  char value_ = 0;
  std::deque<Posted> posted_;
};

void check_order(OrderedAccesses& accesses, const OrderedStep& first, const OrderedStep& second) {
  const Case name("%s, then %s", first.name, second.name);
  accesses.add(first);
  const Operation& later = accesses.add(second);
  if (first.reads() && second.reads()) {
    later.wait();
    accesses.overwrite();
  }
  accesses.finish();
}

void check_every_order(const char* eager_max_of_target, int mr_mode) {
  const Case name("mr_mode %d, FI_TETHER_EAGER_MAX at the target %s", mr_mode,
                  eager_max_of_target != nullptr ? eager_max_of_target : "unset");
  const Options options{.caps = kAccessCaps, .mr_mode = mr_mode, .order = kRmaOrders};
  Endpoint initiator(options);
  const Variable eager_max("FI_TETHER_EAGER_MAX", eager_max_of_target);
  Endpoint target(options);
  {
    OrderedAccesses accesses(initiator, target, kLarge);
    for (const OrderedStep& first : kOrderedSteps) {
      for (const OrderedStep& second : kOrderedSteps) check_order(accesses, first, second);
    }
  }
  OrderedAccesses accesses(initiator, target, kLongestOrdered);
  for (const OrderedStep& first : kLongestSteps) {
    for (const OrderedStep& second : {kOrderedSteps[0], kShortRead}) check_order(accesses, first, second);
  }
}

}  // namespace

Test(rma_order, all_four_bits_are_offered_if_one_is_asked_for) {
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG}) {
    const Domain plain({.caps = kAccessCaps, .type = type, .order = FI_ORDER_SAS | FI_ORDER_ATOMIC_WAW});
    check_eq((plain.info->tx_attr->msg_order | plain.info->rx_attr->msg_order) & kRmaOrders, 0,
             "the unasked orders");
    for (const uint64_t bit : {FI_ORDER_RMA_RAR, FI_ORDER_RMA_RAW, FI_ORDER_RMA_WAR, FI_ORDER_RMA_WAW}) {
      for (const bool in_transmit : {true, false}) {
        const Case name("type %d, bit %#zx in %s", type, bit, in_transmit ? "tx_attr" : "rx_attr");
        const auto hints = make_hints({.caps = kAccessCaps, .type = type});
        (in_transmit ? hints->tx_attr->msg_order : hints->rx_attr->msg_order) = bit;
        const auto [result, info] = get_info(hints.get());
        check_ok(result, "fi_getinfo");
        check_has(info->tx_attr->msg_order & info->rx_attr->msg_order, kRmaOrders, "the orders");
        const fi_ep_attr& offer = *info->ep_attr;
        for (const size_t size :
             {offer.max_order_raw_size, offer.max_order_war_size, offer.max_order_waw_size})
          check_eq(size, offer.max_msg_size, "the longest ordered access");
      }
    }
  }
}

Test(rma_order, no_access_overtakes_another_at_any_size) {
  on_each_link([] {
    check_every_order(nullptr, 0);
    check_every_order("0", 0);
    // Only RDMA reaches registered memory by another path.
    if (configuration().link == kVerbs) check_every_order(nullptr, FI_MR_VIRT_ADDR | FI_MR_ALLOCATED);
  });
}

Test(rma_order, a_long_sequence_keeps_its_order_through_resets) {
  use_default_link_cap();
  in_each_bulk_mode([] {
    Pair pair({.caps = kAccessCaps, .order = kRmaOrders});
    const fi_addr_t peer = pair.sender.peer(pair.receiver);
    OrderedAccesses accesses(pair.sender, pair.receiver, kLarge);
    accesses.finish();
    constexpr size_t kSteps = std::size(kOrderedSteps);
    for (const size_t stride : {1U, 2U, 4U, 8U}) {
      std::deque<const Operation*> posted;
      for (size_t i = 0; i < 3 * kSteps; ++i)
        posted.push_back(&accesses.add(kOrderedSteps[i * stride % kSteps]));
      posted[stride]->wait();
      reset_network_link(pair.sender.ep(), peer);
      accesses.finish();
    }
    if (configuration().link != kShm) check(pair.sender.close().reconnects >= 4, "a reset had no effect");
  });
}
