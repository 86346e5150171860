// A domain's registered memory, by key.
#include "engine/region_table.hpp"

namespace tether {

Result<uint64_t> RegionTable::add(const Region& region, uint64_t requested_key) {
  // A key is never given twice, so one that a peer kept cannot name a later region.
  const uint64_t key = rules_.provider_keys ? ++last_key_ : requested_key;
  if (!regions_.emplace(key, region).second) return Status(FI_ENOKEY);
  return key;
}

void RegionTable::remove(uint64_t key) { regions_.erase(key); }

}  // namespace tether
