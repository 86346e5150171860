// The fabric: the parent of domains and event queues.
#pragma once

#include <mutex>
#include <vector>

#include "api/object.hpp"

namespace tether {

class Fabric final : public Object<Fabric, fid_fabric> {
 public:
  static Result<std::unique_ptr<Fabric>> open(const fi_fabric_attr* attributes, void* context);
  explicit Fabric(void* context);

  // For something whose handle the application may still use after its owner has closed.
  void keep(std::shared_ptr<void> orphan) {
    const std::scoped_lock lock(mutex_);
    orphans_.push_back(std::move(orphan));
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<void>> orphans_;
};

}  // namespace tether
