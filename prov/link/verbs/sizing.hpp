// Every depth of one port's queues, from the settings and the device's limits.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>

#include "wire/piece.hpp"

namespace tether {

// On mlx5 a work request then takes 320 bytes, and the usual send queue fits in 16 KiB.
inline constexpr uint32_t kLargestInline = 124;
inline constexpr uint32_t kUsualSendsOfALink = 48;

struct Sizing {
  static constexpr uint32_t kMostSlabs = 4;

  static Sizing of(uint32_t depth, uint32_t sends_of_a_link, const ibv_device_attr& device) {
    const auto at_most = [](uint32_t wanted, int limit) {
      return std::clamp(wanted, 1U, static_cast<uint32_t>(std::max(limit, 1)));
    };
    // In an error every work request completes, signalled or not, so the completion queue holds them all.
    const uint32_t receives =
        at_most(kMostSlabs * 4 * depth, std::min(device.max_srq_wr, device.max_cqe / 2));
    const uint32_t budget = at_most(8 * depth, device.max_cqe - static_cast<int>(receives));
    return {.sends_of_a_link = at_most(std::min({sends_of_a_link, depth, budget}), device.max_qp_wr - 1),
            .send_budget = budget,
            .send_buffers = std::min(2 * depth, budget),
            .slab = std::min(4 * depth, receives),
            .most_receives = receives};
  }

  uint32_t send_queue() const { return sends_of_a_link + 1; }  // with the drain marker
  uint32_t completions() const { return send_budget + most_receives; }
  uint32_t refill_batch() const { return std::clamp(slab / 4, 1U, 16U); }
  uint32_t signal_period() const { return std::clamp(sends_of_a_link / 2, 1U, 16U); }
  uint32_t credit_pool() const { return slab / 2; }
  // Besides the pool: those that are being refilled, and for each link its own credit and two pieces that
  // need none.
  size_t receives_for(size_t links) const {
    return credit_pool() + slab / 8 + links * (kLeastPieceCredit + 2);
  }

  uint32_t sends_of_a_link;
  uint32_t send_budget;  // of all links together, drain markers included
  uint32_t send_buffers;
  uint32_t slab;  // the receives that there are at first, and that are added at a time as links join
  uint32_t most_receives;
};

}  // namespace tether
