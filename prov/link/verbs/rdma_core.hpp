// Loads rdma-core's two libraries at the first call. The plugin defines the ibv_ and rdma_ functions that it
// uses as hidden forwarders, which may be called only once their library has loaded. Posting and polling are
// inline in verbs.h and go straight to the driver.
#pragma once

namespace tether {

// Each gives the reason why its library cannot be used, or null.
const char* load_ibverbs();
const char* load_rdmacm();

}  // namespace tether
