// A hash table of intrusive chains, each in the order of insertion. Members leave by unlinking themselves.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "base/list.hpp"

namespace tether {

template <class T>
struct ChainLink {
  ListHook hook;
  T* item;
};

template <class T>
class HashChains {
 public:
  // Whether `count` members would leave the chains short. If not, reset() and insert them all again.
  bool has_room_for(size_t count) const { return count <= chains_.size(); }
  void reset(size_t count) { chains_ = std::vector<Chain>(std::bit_ceil(2 * count + 1)); }

  void insert(uint64_t hash, ChainLink<T>& link, T& item) {
    link.item = &item;
    chain(hash).push_back(link);
  }

  // For one that may be older than some of the others. Members have a `sequence`.
  void insert_by_age(uint64_t hash, ChainLink<T>& link, T& item) {
    link.item = &item;
    Chain& members = chain(hash);
    const auto is_older = [&](const ChainLink<T>& other) { return other.item->sequence < item.sequence; };
    members.insert(std::find_if(members.rbegin(), members.rend(), is_older).base(), link);
  }

  // The earliest member with this hash that `accept` takes.
  template <class Accept>
  T* find(uint64_t hash, Accept accept) {
    for (const ChainLink<T>& link : chain(hash)) {
      if (accept(*link.item)) return link.item;
    }
    return nullptr;
  }

  void prefetch(uint64_t hash) { __builtin_prefetch(&chain(hash)); }
  // It touches only the table.
  const ChainLink<T>* first(uint64_t hash) { return chain(hash).empty() ? nullptr : &chain(hash).front(); }

 private:
  using Chain = List<ChainLink<T>, &ChainLink<T>::hook>;

  Chain& chain(uint64_t hash) { return chains_[hash & (chains_.size() - 1)]; }

  std::vector<Chain> chains_;
};

}  // namespace tether
