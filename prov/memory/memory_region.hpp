// Memory that the program has registered, with the promise that its pages stay (FI_MR_ALLOCATED). So it may
// stay registered with a device unwatched, and peers may keep a key to it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/bytes.hpp"

namespace tether {

// All the workers of its domain share it.
class MemoryRegion {
 public:
  enum class Use { kOwnTransfers, kPeers };

  explicit MemoryRegion(Bytes memory) : memory_(memory) {}

  Bytes memory() const { return memory_; }
  bool contains(Bytes part) const {
    const uint64_t offset = address_of(part.data()) - address_of(memory_.data());
    return fits(offset, part.size(), memory_.size());
  }

  // Its registration with `device`, which `make` gives the first time. That may be null.
  template <class Make>
  auto registration_with(const void* device, Use use, Make make) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = registrations_.try_emplace({device, use});
    if (is_new) entry->second = make();
    return std::static_pointer_cast<typename std::invoke_result_t<Make>::element_type>(entry->second);
  }
  void drop_registrations() {
    const std::scoped_lock lock(mutex_);
    registrations_.clear();
  }

 private:
  Bytes memory_;
  std::mutex mutex_;
  std::map<std::pair<const void*, Use>, std::shared_ptr<void>> registrations_;
};

}  // namespace tether
