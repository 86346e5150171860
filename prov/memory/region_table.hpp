// A domain's registered memory: what a peer's key, address and length may touch.
#pragma once

#include <unordered_map>

#include "base/counter.hpp"
#include "base/iov.hpp"
#include "base/list.hpp"
#include "base/status.hpp"
#include "base/tree.hpp"
#include "memory/memory_region.hpp"
#include "wire/frame.hpp"

namespace tether {

// What the program gave with a vector as the descriptors of its regions. Programs need none, and some pass
// anything.
using Descs = std::span<const void* const>;
using DescsCopy = boost::container::static_vector<const void*, kIovLimit>;

inline Descs view_of(const DescsCopy& descs) { return {descs.data(), descs.size()}; }

struct RegionRules {
  bool virtual_addresses;  // else peers give offsets
  bool provider_keys;      // else the application chooses them
};

struct Region {
  MutableBytes memory;
  uint64_t access;  // FI_REMOTE_READ, FI_REMOTE_WRITE
  const void* desc = nullptr;
  Counter* reads = nullptr;
  Counter* writes = nullptr;
};

// A bulk transfer that touches regions over several polls.
class RegionUser {
 public:
  // `ranges` must last as long as it does.
  explicit RegionUser(const RemoteRanges& ranges) : ranges_(ranges) {}

  const RemoteRanges& ranges() const { return ranges_; }
  // One of its regions is closing. It calls let_go() or ends, at once or within a few polls.
  virtual void evict() = 0;

 protected:
  ~RegionUser() = default;
  void let_go() { hook_.unlink(); }

 private:
  friend class RegionTable;

  const RemoteRanges& ranges_;
  ListHook hook_;
};

// Whoever has given a peer a key with which its NIC reaches a region.
class KeyHolder {
 public:
  explicit KeyHolder(uint64_t key) : key_(key) {}

  uint64_t key() const { return key_; }
  // That key works no longer, or is about to stop. This may destroy the holder.
  virtual void on_revoked() = 0;

 protected:
  ~KeyHolder() = default;

 private:
  friend class RegionTable;

  struct Key {
    using type = uint64_t;
    uint64_t operator()(const KeyHolder& holder) const { return holder.key_; }
  };

  uint64_t key_;
  TreeHook hook_;
};

// The domain has one, and each of its workers a copy. So a worker reads regions under its own lock alone.
class RegionTable {
 public:
  explicit RegionTable(RegionRules rules) : rules_(rules) {}
  // Without its users and key holders.
  RegionTable(const RegionTable& other)
      : rules_(other.rules_), regions_(other.regions_), known_(other.known_) {}
  RegionTable& operator=(const RegionTable&) = delete;

  // Gives the key, or FI_ENOKEY if the requested one is taken.
  Result<uint64_t> add(const Region& region, uint64_t requested_key);
  void put(uint64_t key, const Region& region) { regions_.insert_or_assign(key, region); }
  // The memory may be touched until is_evicting() says no more.
  void remove(uint64_t key);
  bool is_evicting() const { return !evicted_.empty(); }

  const Region& at(uint64_t key) const { return regions_.at(key); }
  // What a peer calls its first byte.
  uint64_t start_of(const Region& region) const {
    return rules_.virtual_addresses ? address_of(region.memory.data()) : 0;
  }
  void add(KeyHolder& holder) { holders_.insert(holder); }
  // Tells the holders of `key`. So does remove().
  void revoke(uint64_t key);
  void revoke_all() {
    while (!holders_.empty()) revoke(holders_.begin()->key());
  }

  // For memory whose pages stay, by the `desc` of its region.
  void add_fixed_pages(const void* desc, MemoryRegion& pages) { known_.emplace(desc, &pages); }
  void remove_fixed_pages(const void* desc) { known_.erase(desc); }
  bool knows_any_memory() const { return !known_.empty(); }
  MemoryRegion* described_by(const void* desc) const;
  // Null unless one of those regions has such pages, and holds all of `memory`.
  MemoryRegion* holder_of(Bytes memory, Descs descs) const;
  void drop_registrations() {
    for (const auto& [desc, pages] : known_) pages->drop_registrations();
  }
  DescsCopy descs_of(const RemoteRanges& ranges) const;

  // Fills `memory` if every range may be accessed in all the ways of `access`.
  Refusal resolve(const RemoteRanges& ranges, uint64_t access, IovCopy& memory) const;
  void add(RegionUser& user) { users_.push_back(user); }
  // Counts a finished access, once for each region that it touched.
  void count(const RemoteRanges& ranges, Counter* Region::* counter) const;

 private:
  RegionRules rules_;
  std::unordered_map<uint64_t, Region> regions_;
  std::unordered_map<const void*, MemoryRegion*> known_;
  uint64_t last_key_ = 0;
  List<RegionUser, &RegionUser::hook_> users_;
  List<RegionUser, &RegionUser::hook_> evicted_;
  Tree<KeyHolder, &KeyHolder::hook_, KeyHolder::Key> holders_;
};

}  // namespace tether
