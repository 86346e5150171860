// The NIC in an fi_info.
#pragma once

#include <rdma/fabric.h>

#include "link/verbs/verbs.hpp"

namespace tether {

// libfabric copies it with FI_DUP, and closes it with its fi_info.
fid_nic* describe_nic(const RdmaPort& port);

}  // namespace tether
