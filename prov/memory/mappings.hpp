// What kind of memory lies at an address, by the kernel's list of this process's mappings.
#pragma once

#include <unistd.h>

#include <boost/container/static_vector.hpp>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <string>

#include "base/bytes.hpp"
#include "base/cancellation.hpp"

namespace tether {

// Whole pages.
struct PageRange {
  static PageRange around(Bytes memory) {
    const auto page = static_cast<uint64_t>(getpagesize());
    return {align_down(address_of(memory.data()), page),
            align_up(address_of(memory.data()) + memory.size(), page)};
  }

  uint64_t size() const { return end - start; }
  Bytes bytes() const { return {reinterpret_cast<const std::byte*>(start), size()}; }
  bool overlaps(const PageRange& other) const { return start < other.end && other.start < end; }
  bool contains(const PageRange& other) const { return start <= other.start && other.end <= end; }

  uint64_t start = 0;
  uint64_t end = 0;
};

// A buffer in a heap that has grown may lie in a few.
using Mappings = boost::container::static_vector<PageRange, 4>;

// The mappings that hold `pages`. None unless all of them are private and anonymous: the pages of a file, or
// of shared memory, can be taken away by another process.
inline Mappings anonymous_mappings_of(const PageRange& pages) {
  const NoCancellation no_cancellation;
  std::ifstream list("/proc/self/maps");
  Mappings found;
  for (std::string line; found.size() < Mappings::static_capacity && std::getline(list, line);) {
    PageRange mapping;
    char sharing = 0;
    int name_at = 0;
    if (std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %*3c%c %*s %*s %*s %n", &mapping.start,
                    &mapping.end, &sharing, &name_at) != 3)
      break;
    if (mapping.end <= pages.start) continue;
    const std::string_view name = std::string_view(line).substr(static_cast<size_t>(name_at));
    const bool is_anonymous =
        name.empty() || name == "[heap]" || name == "[stack]" || name.starts_with("[anon:");
    if (sharing != 'p' || !is_anonymous || mapping.start > (found.empty() ? pages.start : found.back().end))
      break;
    found.push_back(mapping);
    if (mapping.end >= pages.end) return found;
  }
  return {};
}

}  // namespace tether
