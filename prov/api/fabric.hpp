// The fabric: the parent of domains and event queues.
#pragma once

#include "api/object.hpp"

namespace tether {

class Fabric final : public Object<Fabric, fid_fabric> {
 public:
  static Result<std::unique_ptr<Fabric>> open(const fi_fabric_attr* attributes, void* context);
  explicit Fabric(void* context);
};

}  // namespace tether
