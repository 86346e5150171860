// What stands in for the rest of this folder in a build without rdma-core.
#include "link/verbs/verbs.hpp"

#ifndef HAVE_VERBS
namespace tether {

const char* why_no_verbs() { return "this build lacks rdma-core"; }
RdmaPorts find_rdma_ports(const Params& /*params*/, DeviceTable& /*devices*/) { return {}; }
std::string explain_registration_cache(const Params& /*params*/) { return "off: this build lacks rdma-core"; }

std::unique_ptr<RdmaTransport> RdmaTransport::open(const Params& /*params*/, DeviceTable& /*devices*/,
                                                   const std::vector<RdmaPort>& /*ports*/,
                                                   Transport& /*tcp*/) {
  return nullptr;
}

}  // namespace tether
#endif
