// The addresses that an application has inserted, by index and by identity.
#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <set>

#include "base/callback.hpp"
#include "base/list.hpp"
#include "wire/address.hpp"

namespace tether {

// Of each direction, in one scalable endpoint.
inline constexpr size_t kMostContexts = 64;

// One thread at a time changes it or adds an observer, while any may read. A transfer to a known peer reads
// at most its version.
class AddressTable {
 public:
  // Is told of each removal, for as long as it lives. Every reader in another thread must have one, which
  // waits until that reader is done with the entry.
  struct Observer {
    Callback<fi_addr_t> on_removed;
    ListHook hook;
  };

  // That many of the top bits of a target name a receive context, and the rest is an index.
  explicit AddressTable(unsigned context_bits = 0) : index_bits_(64 - context_bits) {}

  void add(Observer& observer) { observers_.push_back(observer); }

  // Takes the lowest free index. Completions give that as the source, unless there is a `name`.
  fi_addr_t insert(const Address& address, std::optional<fi_addr_t> name = {});
  // These two give false if nothing is there.
  bool rename(fi_addr_t index, fi_addr_t name);
  bool remove(fi_addr_t index);

  size_t context_in(fi_addr_t target) const { return index_bits_ < 64 ? target >> index_bits_ : 0; }
  fi_addr_t index_in(fi_addr_t target) const { return target & UINT64_MAX >> (64 - index_bits_); }
  // Nothing if its entry is not there, or no endpoint can have its context.
  std::optional<Address> address_of(fi_addr_t target) const;
  fi_addr_t name_of(fi_addr_t index) const;

  // Null if nothing is there.
  const Address* at(fi_addr_t index) const;
  // The lowest index with that id, or else without an id at one of those locations.
  fi_addr_t find(const Address& address) const;
  // The lowest index of a peer that has several names.
  fi_addr_t find(std::span<const Address> names) const;
  // Changes after every insertion, renaming and removal. Relaxed: a reader that sees a change then takes the
  // mutex.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }

 private:
  struct Entry {
    Address address;
    fi_addr_t name;
    bool is_in_use;
  };

  bool has(fi_addr_t index) const { return index < entries_.size() && entries_[index].is_in_use; }

  unsigned index_bits_;

  mutable std::mutex mutex_;
  std::deque<Entry> entries_;  // they never move
  std::set<fi_addr_t> free_;
  std::set<std::pair<EndpointId, fi_addr_t>> by_id_;
  std::set<std::pair<Location, fi_addr_t>> without_id_;
  std::atomic<uint64_t> version_ = 1;
  List<Observer, &Observer::hook> observers_;
};

}  // namespace tether
