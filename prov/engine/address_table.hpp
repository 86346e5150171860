// The addresses that an application has inserted, by index and by identity.
#pragma once

#include <rdma/fabric.h>

#include <set>
#include <vector>

#include "base/callback.hpp"
#include "base/list.hpp"
#include "wire/address.hpp"

namespace tether {

class AddressTable {
 public:
  // Is told of each removal, for as long as it lives.
  struct Observer {
    Callback<fi_addr_t> on_removed;
    ListHook hook;
  };

  void add(Observer& observer) { observers_.push_back(observer); }

  // Takes the lowest free index.
  fi_addr_t insert(const Address& address);
  // False if nothing is there.
  bool remove(fi_addr_t index);

  const Address* at(fi_addr_t index) const {
    return index < entries_.size() && !entries_[index].ips.empty() ? &entries_[index] : nullptr;
  }
  // The lowest index with that id, or else without an id at one of those locations.
  fi_addr_t find(const Address& address) const;
  // The lowest index of a peer that has several names.
  fi_addr_t find(std::span<const Address> names) const;
  // Changes with every insertion and removal.
  uint64_t version() const { return version_; }

 private:
  std::vector<Address> entries_;  // a free one has no IP
  std::set<fi_addr_t> free_;
  std::set<std::pair<EndpointId, fi_addr_t>> by_id_;
  std::set<std::pair<Location, fi_addr_t>> without_id_;
  uint64_t version_ = 1;
  List<Observer, &Observer::hook> observers_;
};

}  // namespace tether
