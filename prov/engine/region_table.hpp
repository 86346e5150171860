// A domain's registered memory, by key.
#pragma once

#include <unordered_map>

#include "base/iov.hpp"
#include "base/status.hpp"

namespace tether {

struct RegionRules {
  bool virtual_addresses;  // else peers give offsets
  bool provider_keys;      // else the application chooses them
};

struct Region {
  IovCopy iov;
  uint64_t access;  // FI_REMOTE_READ, FI_REMOTE_WRITE
};

class RegionTable {
 public:
  explicit RegionTable(RegionRules rules) : rules_(rules) {}

  // Gives the key, or FI_ENOKEY if the requested one is taken.
  Result<uint64_t> add(const Region& region, uint64_t requested_key);
  void remove(uint64_t key);

 private:
  RegionRules rules_;
  std::unordered_map<uint64_t, Region> regions_;
  uint64_t last_key_ = 0;
};

}  // namespace tether
