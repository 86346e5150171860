// The fabric: the parent of domains and event queues.
#include "api/fabric.hpp"

#include <strings.h>

#include "api/cntr.hpp"
#include "api/cq.hpp"
#include "api/passive_endpoint.hpp"
#include "api/provider.hpp"

namespace tether {
namespace {

int try_wait(fid* object) {
  if (Cq* const cq = Cq::checked(object)) return cq->try_wait();
  if (Cntr* const counter = Cntr::checked(object)) return counter->try_wait();
  if (Eq* const eq = Eq::checked(object)) return eq->try_wait();
  return -FI_EINVAL;
}

fi_ops_fabric fabric_ops{.size = sizeof(fi_ops_fabric),
                         .domain = open_in<Domain, Fabric>,
                         .passive_ep = open_in<PassiveEndpoint, Fabric>,
                         .eq_open = open_in<Eq, Fabric>,
                         .wait_open = unsupported,
                         .trywait =
                             [](fid_fabric* /*fabric*/, fid** objects, int count) {
                               int result = objects == nullptr && count > 0 ? -FI_EINVAL : 0;
                               for (int i = 0; i < count && result == 0; ++i)
                                 result = control_call([&] { return try_wait(objects[i]); });
                               return result;
                             },
                         .domain2 = unsupported};

}  // namespace

Result<std::unique_ptr<Fabric>> Fabric::open(const fi_fabric_attr* attributes, void* context) {
  if (attributes->name != nullptr && strcasecmp(attributes->name, kProviderName) != 0)
    return Status(FI_ENODATA);
  return std::make_unique<Fabric>(context);
}

Fabric::Fabric(void* context) : Object(FI_CLASS_FABRIC, context) {
  ops = &fabric_ops;
  Process::instance().add(*this);
}

Fabric::~Fabric() { Process::instance().remove(*this); }

void Fabric::keep(std::shared_ptr<void> orphan) {
  const auto lock = Process::instance().lock();
  orphans_.push_back(std::move(orphan));
}

}  // namespace tether
