// A domain's registered memory: what a peer's key, address and length may touch.
#include "memory/region_table.hpp"

namespace tether {

Result<uint64_t> RegionTable::add(const Region& region, uint64_t requested_key) {
  // A key of ours is never given twice, so one that a peer kept cannot name a later region.
  const uint64_t key = rules_.provider_keys ? ++last_key_ : requested_key;
  if (!regions_.emplace(key, region).second) return Status(FI_ENOKEY);
  return key;
}

void RegionTable::revoke(uint64_t key) {
  for (auto holder = holders_.find(key); holder != holders_.end(); holder = holders_.find(key)) {
    KeyHolder& revoked = *holder;
    holders_.erase(holder);
    revoked.on_revoked();
  }
}

void RegionTable::remove(uint64_t key) {
  regions_.erase(key);
  revoke(key);
  const auto touches = [&](const RegionUser& user) {
    return std::ranges::count(user.ranges(), key, &RemoteRange::key) > 0;
  };
  // Evicting one may end others, so they are all set aside first.
  decltype(users_) touching;
  for (auto next = users_.begin(); next != users_.end();) {
    if (const auto user = next++; touches(*user)) touching.splice(touching.end(), users_, user);
  }
  while (!touching.empty()) {
    evicted_.splice(evicted_.end(), touching, touching.begin());
    evicted_.back().evict();
  }
}

MemoryRegion* RegionTable::described_by(const void* desc) const {
  const auto found = desc != nullptr ? known_.find(desc) : known_.end();
  return found != known_.end() ? found->second : nullptr;
}

MemoryRegion* RegionTable::holder_of(Bytes memory, Descs descs) const {
  for (const void* desc : descs) {
    if (MemoryRegion* const region = described_by(desc); region != nullptr && region->contains(memory))
      return region;
  }
  return nullptr;
}

DescsCopy RegionTable::descs_of(const RemoteRanges& ranges) const {
  DescsCopy descs;
  for (const RemoteRange& range : ranges) descs.push_back(at(range.key).desc);
  return descs;
}

Refusal RegionTable::resolve(const RemoteRanges& ranges, uint64_t access, IovCopy& memory) const {
  for (const RemoteRange& range : ranges) {
    const auto found = regions_.find(range.key);
    if (found == regions_.end()) return Refusal::kNoSuchKey;
    const Region& region = found->second;
    const uint64_t base = address_of(region.memory.data());
    const uint64_t offset = range.address - start_of(region);
    if (!fits(offset, range.length, region.memory.size()) || (region.access & access) != access)
      return Refusal::kNoAccess;
    // By number, since a region may start at null and cover the whole address space.
    memory.push_back({reinterpret_cast<void*>(base + offset), range.length});
  }
  return Refusal::kNone;
}

void RegionTable::count(const RemoteRanges& ranges, Counter* Region::* counter) const {
  for (auto range = ranges.begin(); range != ranges.end(); ++range) {
    const auto region = regions_.find(range->key);
    if (region == regions_.end() || region->second.*counter == nullptr) continue;
    if (std::ranges::find(ranges, range->key, &RemoteRange::key) == range)
      (region->second.*counter)->count(true);
  }
}

}  // namespace tether
