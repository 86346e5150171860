// Every depth of one port's queues, from one number and the device's limits.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>

namespace tether {

struct Sizing {
  // `depth` is what one peer may have on its send queue.
  static Sizing of(uint32_t depth, const ibv_device_attr& device) {
    const auto at_most = [](uint32_t wanted, int limit) {
      return std::clamp(wanted, 1U, static_cast<uint32_t>(std::max(limit, 1)));
    };
    // In an error every work request completes, signalled or not, so the completion queue holds them all.
    const uint32_t receives = at_most(4 * depth, std::min(device.max_srq_wr, device.max_cqe / 2));
    const uint32_t budget = at_most(8 * depth, device.max_cqe - static_cast<int>(receives));
    return {.sends_of_a_link = at_most(std::min(depth, budget), device.max_qp_wr - 1),
            .send_budget = budget,
            .send_buffers = std::min(2 * depth, budget),
            .receives = receives};
  }

  uint32_t send_queue() const { return sends_of_a_link + 1; }  // with the drain marker
  uint32_t completions() const { return send_budget + receives; }
  uint32_t refill_batch() const { return std::clamp(receives / 4, 1U, 16U); }
  uint32_t signal_period() const { return std::clamp(sends_of_a_link / 2, 1U, 16U); }

  uint32_t sends_of_a_link;
  uint32_t send_budget;  // of all links together, drain markers included
  uint32_t send_buffers;
  uint32_t receives;
};

}  // namespace tether
