// What the provider offers, as fi_info states it.
#pragma once

#include <rdma/fabric.h>

#include "base/iov.hpp"
#include "base/params.hpp"

namespace tether {

// A program gets only those of the primary capabilities that it asks for.
inline constexpr uint64_t kMessageCaps = FI_MSG | FI_TAGGED;
inline constexpr uint64_t kMessageDirections = FI_SEND | FI_RECV;
inline constexpr uint64_t kDomainCaps = FI_LOCAL_COMM | FI_REMOTE_COMM;
inline constexpr uint64_t kTransmitCaps = kMessageCaps | FI_SEND;
inline constexpr uint64_t kReceiveCaps = kMessageCaps | FI_RECV | FI_DIRECTED_RECV | FI_SOURCE;
inline constexpr uint64_t kAllCaps = kTransmitCaps | kReceiveCaps | kDomainCaps;

inline constexpr uint64_t kOrders = FI_ORDER_SAS;

inline constexpr uint64_t kCompletionLevels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
inline constexpr uint64_t kTransmitOpFlags = FI_COMPLETION | FI_INJECT | kCompletionLevels;
inline constexpr uint64_t kReceiveOpFlags = FI_COMPLETION;

// The values of two modes that later headers warn of by name.
inline constexpr int kMrBasic = 1;
inline constexpr int kMrScalable = 2;

// An inject must be eager on every link, since nothing waits for its end.
inline size_t inject_size(const Params& params) {
  return std::min<size_t>(4096, params.eager_max.value_or(4096));
}

// `asked`, with what it leaves to the provider filled in.
constexpr uint64_t completed_caps(uint64_t asked) {
  if (asked == 0) return kAllCaps;
  uint64_t caps = asked | kDomainCaps;
  if ((caps & kMessageCaps) == 0) caps |= kMessageCaps;
  if ((caps & kMessageDirections) == 0) caps |= kMessageDirections;
  return caps;
}

}  // namespace tether
