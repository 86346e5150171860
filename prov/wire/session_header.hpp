// What precedes every frame of a session that can be resumed. Alone, it is an acknowledgement.
#pragma once

#include <array>
#include <cstdint>

namespace tether {

struct SessionHeader {
  static constexpr uint8_t kLogged = 1;    // it counts, and is replayed until it is acknowledged
  static constexpr uint8_t kWantsAck = 2;  // within the poll that accepts it

  uint8_t flags = 0;
  std::array<uint8_t, 3> reserved{};
  uint32_t accepted;  // the low bits of the sender's count of logged frames that it has accepted
};
static_assert(sizeof(SessionHeader) == 8);

}  // namespace tether
