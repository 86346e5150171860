// The fabric: the parent of domains and event queues.
#pragma once

#include <vector>

#include "api/object.hpp"
#include "api/process.hpp"

namespace tether {

class Fabric final : public Object<Fabric, fid_fabric> {
 public:
  static Result<std::unique_ptr<Fabric>> open(const fi_fabric_attr* attributes, void* context);
  explicit Fabric(void* context);
  ~Fabric();

  bool is_inherited() const { return owner_.is_another_process(); }

  // For something whose handle the application may still use after its owner has closed.
  void keep(std::shared_ptr<void> orphan);

 private:
  Owner owner_;
  std::vector<std::shared_ptr<void>> orphans_;
};

}  // namespace tether
