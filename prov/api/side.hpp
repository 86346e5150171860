// One direction of an endpoint or a context: what it may do, and with which flags.
#pragma once

#include <rdma/fi_errno.h>

#include "api/capabilities.hpp"

namespace tether {

struct Side {
  bool can(uint64_t needed) const { return (caps & needed) == needed; }

  uint64_t op_flags = 0;
  uint64_t always = 0;    // flags of every operation
  uint64_t caps = 0;      // what it may do; none until it is ready
  uint64_t directed = 0;  // for which of FI_MSG and FI_TAGGED a receive heeds its source
};

// FI_GETOPSFLAG and FI_SETOPSFLAG, for an object with these sides. Either may be null.
inline int exchange_op_flags(int command, void* argument, Side* transmit, Side* receive) {
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  uint64_t& flags = *static_cast<uint64_t*>(argument);
  const uint64_t direction = flags & (FI_TRANSMIT | FI_RECV);
  Side* const side = direction == FI_TRANSMIT ? transmit : direction == FI_RECV ? receive : nullptr;
  if (side == nullptr) return -FI_EINVAL;
  if (command == FI_GETOPSFLAG) {
    flags = side->op_flags;
    return 0;
  }
  if ((flags & ~(direction | (direction == FI_TRANSMIT ? kTransmitOpFlags : kReceiveOpFlags))) != 0)
    return -FI_EBADFLAGS;
  side->op_flags = flags & ~direction;
  return 0;
}

}  // namespace tether
