// The addresses that an application has inserted, by index and by identity.
#include "proto/address_table.hpp"

namespace tether {
namespace {

template <class Key>
fi_addr_t lowest_with(const std::set<std::pair<Key, fi_addr_t>>& indexes, const Key& key) {
  const auto found = indexes.lower_bound({key, 0});
  return found != indexes.end() && found->first == key ? found->second : FI_ADDR_NOTAVAIL;
}

}  // namespace

fi_addr_t AddressTable::insert(const Address& address, std::optional<fi_addr_t> name) {
  const std::scoped_lock lock(mutex_);
  fi_addr_t index = entries_.size();
  if (free_.empty()) {
    entries_.push_back({address, name.value_or(index), true});
  } else {
    index = free_.extract(free_.begin()).value();
    entries_[index] = {address, name.value_or(index), true};
  }
  if (address.id != kUnknownId) {
    by_id_.emplace(address.id, index);
  } else {
    for (const Ip& ip : address.ips) without_id_.emplace(Location{ip, address.port}, index);
  }
  ++version_;
  return index;
}

bool AddressTable::rename(fi_addr_t index, fi_addr_t name) {
  const std::scoped_lock lock(mutex_);
  if (!has(index)) return false;
  entries_[index].name = name;
  ++version_;
  return true;
}

bool AddressTable::remove(fi_addr_t index) {
  const Address* const address = at(index);
  if (address == nullptr) return false;
  {
    const std::scoped_lock lock(mutex_);
    free_.insert(index);
    by_id_.erase({address->id, index});
    for (const Ip& ip : address->ips) without_id_.erase({{ip, address->port}, index});
    entries_[index].is_in_use = false;
    ++version_;
  }
  for (const Observer& observer : observers_) observer.on_removed(index);
  return true;
}

const Address* AddressTable::at(fi_addr_t index) const {
  const std::scoped_lock lock(mutex_);
  return has(index) ? &entries_[index].address : nullptr;
}

std::optional<Address> AddressTable::address_of(fi_addr_t target) const {
  const Address* const entry = at(index_in(target));
  const size_t context = context_in(target);
  if (entry == nullptr || context >= kMostContexts || entry->port + context > UINT16_MAX) return std::nullopt;
  return entry->of_receive_context(context);
}

fi_addr_t AddressTable::name_of(fi_addr_t index) const {
  const std::scoped_lock lock(mutex_);
  return has(index) ? entries_[index].name : FI_ADDR_NOTAVAIL;
}

fi_addr_t AddressTable::find(const Address& address) const {
  if (address.has_parent()) return find(address.of_parent());
  const std::scoped_lock lock(mutex_);
  fi_addr_t index = lowest_with(by_id_, address.id);
  for (const Ip& ip : address.ips) {
    if (index == FI_ADDR_NOTAVAIL) index = lowest_with(without_id_, Location{ip, address.port});
  }
  return index;
}

fi_addr_t AddressTable::find(std::span<const Address> names) const {
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  for (const Address& name : names) index = std::min(index, find(name));
  return index;
}

}  // namespace tether
