// The verbs link as the rest of the provider sees it, and what stands in for it in a build without rdma-core.
#include "link/verbs/verbs.hpp"

#ifdef HAVE_VERBS
#include "link/verbs/transport.hpp"
#endif

namespace tether {

#ifdef HAVE_VERBS

bool has_verbs() { return true; }

std::unique_ptr<RdmaTransport> RdmaTransport::open(const Params& params, DeviceTable& devices,
                                                   const std::vector<RdmaPort>& ports, Transport& tcp) {
  return std::make_unique<VerbsTransport>(params, devices, ports, tcp);
}

#else

bool has_verbs() { return false; }
std::vector<RdmaPort> find_rdma_ports(const Params& /*params*/, DeviceTable& /*devices*/) { return {}; }

std::unique_ptr<RdmaTransport> RdmaTransport::open(const Params& /*params*/, DeviceTable& /*devices*/,
                                                   const std::vector<RdmaPort>& /*ports*/,
                                                   Transport& /*tcp*/) {
  return nullptr;
}

#endif

}  // namespace tether
