// What the provider offers, as fi_info states it.
#pragma once

#include <rdma/fabric.h>

#include "base/iov.hpp"
#include "base/params.hpp"

namespace tether {

// A program gets only those of the primary capabilities that it asks for.
inline constexpr uint64_t kMessageCaps = FI_MSG | FI_TAGGED;
inline constexpr uint64_t kMessageDirections = FI_SEND | FI_RECV;
inline constexpr uint64_t kAccessCaps = FI_RMA | FI_ATOMIC;
inline constexpr uint64_t kAccessDirections = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
inline constexpr uint64_t kTaggedDirectedReceive = uint64_t{1} << 45;  // as libfabric 2.0 numbers it
inline constexpr uint64_t kDirectedCaps = FI_DIRECTED_RECV | kTaggedDirectedReceive;
inline constexpr uint64_t kAddressCaps = kDirectedCaps | FI_SOURCE | FI_SOURCE_ERR;
inline constexpr uint64_t kDomainCaps = FI_LOCAL_COMM | FI_REMOTE_COMM;
inline constexpr uint64_t kTransmitCaps =
    kMessageCaps | kAccessCaps | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_NAMED_RX_CTX;
inline constexpr uint64_t kReceiveCaps = kMessageCaps | kAccessCaps | kAddressCaps | FI_RECV |
                                         FI_REMOTE_READ | FI_REMOTE_WRITE | FI_MULTI_RECV | FI_RMA_EVENT;

constexpr uint64_t caps_of(fi_ep_type type) {
  return (kTransmitCaps | kReceiveCaps | kDomainCaps | FI_AV_USER_ID) &
         ~(type == FI_EP_MSG ? kAddressCaps | FI_NAMED_RX_CTX | FI_AV_USER_ID : 0);
}

// Atomics are applied from one ordered stream. Bulk reads and writes overlap, so RMA has an order only on
// request.
inline constexpr uint64_t kOrders =
    FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

inline constexpr uint64_t kRmaOrders =
    FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW;

inline constexpr uint64_t kCompletionLevels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
inline constexpr uint64_t kTransmitOpFlags = FI_COMPLETION | FI_INJECT | kCompletionLevels;
inline constexpr uint64_t kReceiveOpFlags = FI_COMPLETION | FI_MULTI_RECV;

// The values of two modes that later headers warn of by name.
inline constexpr int kMrBasic = 1;
inline constexpr int kMrScalable = 2;

inline constexpr size_t kLargestInject = 4096;

// An inject fits an eager frame on every link, so that it needs no copy while there is credit.
inline size_t inject_size(const Params& params) {
  return std::min(kLargestInject, params.eager_max.value_or(kLargestInject));
}

// `asked`, with what it leaves to the provider filled in.
constexpr uint64_t completed_caps(uint64_t asked, fi_ep_type type) {
  // These change what a program sees or does, so nobody gets them unasked.
  if (asked == 0)
    return caps_of(type) & ~(FI_SOURCE_ERR | FI_AV_USER_ID | FI_NAMED_RX_CTX | kTaggedDirectedReceive);
  uint64_t caps = asked | kDomainCaps;
  if ((caps & (kMessageCaps | kAccessCaps)) == 0) caps |= kMessageCaps | kAccessCaps;
  if ((caps & kMessageCaps) != 0 && (caps & kMessageDirections) == 0) caps |= kMessageDirections;
  if ((caps & kAccessCaps) != 0 && (caps & kAccessDirections) == 0) caps |= kAccessDirections;
  return caps;
}

}  // namespace tether
