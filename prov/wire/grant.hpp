// A grant: the key with which a peer's NIC reaches one of our regions, without our help.
#pragma once

#include "wire/rts.hpp"

namespace tether {

// That one link may have in each direction at a time.
inline constexpr size_t kMostGrants = 4096;

// With no rights, it takes the grant for that region back.
struct GrantFrame {
  static constexpr uint8_t kRead = 1;
  static constexpr uint8_t kWrite = 2;

  FrameType type = FrameType::kGrant;
  uint8_t rights = 0;
  std::array<uint8_t, 6> reserved{};
  uint64_t key;          // of the region, as in a RemoteRange
  uint64_t start = 0;    // what a RemoteRange calls its first byte
  Segment segment = {};  // the whole region, as the link reaches it
};
static_assert(sizeof(GrantFrame) == 56);

}  // namespace tether
