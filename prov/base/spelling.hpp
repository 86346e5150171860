// Finds the variables of the environment that are meant for Tether, but have none of its names.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "base/text.hpp"

namespace tether {

// The letters that must be added, dropped or changed, whatever their case.
inline size_t edits_between(const std::string& one, const std::string& other) {
  const std::string from = normalize(one);
  std::vector<size_t> row(from.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : normalize(other)) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i)
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (from[i - 1] != letter)}));
  }
  return row.back();
}

// Sorted.
inline std::vector<std::string> environment_names() {
  std::vector<std::string> names;
  for (char* const* entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    names.emplace_back(std::string_view(*entry).substr(0, std::string_view(*entry).find('=')));
  std::ranges::sort(names);
  return names;
}

struct Misspelling {
  std::string name;
  std::string nearest;  // of the real names
  bool is_near;         // enough to be a slip of the hand
};

// `known` has the real names, in full.
inline std::vector<Misspelling> misspelt_variables(const std::vector<std::string>& known) {
  constexpr size_t kMostEdits = 3;
  const std::string prefix = "fi_tether";
  std::vector<Misspelling> found;
  for (const std::string& name : environment_names()) {
    // A cheap test spares most names the comparison with each real one.
    if (edits_between(name.substr(0, prefix.size()), prefix) > 2 * kMostEdits) continue;
    if (std::ranges::count(known, name) > 0) continue;
    const auto edits = [&](const std::string& candidate) { return edits_between(name, candidate); };
    const std::string& nearest = *std::ranges::min_element(known, {}, edits);
    const bool is_near = edits(nearest) <= kMostEdits;
    if (is_near || normalize(name).starts_with(prefix)) found.push_back({name, nearest, is_near});
  }
  return found;
}

}  // namespace tether
