// The kinds of link, best first.
#pragma once

#include <array>
#include <cstddef>

namespace tether {

enum class LinkKind { kShm, kVerbs, kTcp };

inline constexpr std::array kLinkKinds{LinkKind::kShm, LinkKind::kVerbs, LinkKind::kTcp};

constexpr const char* name_of(LinkKind kind) {
  constexpr std::array kNames{"shm", "verbs", "tcp"};
  return kNames[static_cast<size_t>(kind)];
}

template <class T>
struct PerLinkKind {
  std::array<T, kLinkKinds.size()> values{};

  T& operator[](LinkKind kind) { return values[static_cast<size_t>(kind)]; }
  const T& operator[](LinkKind kind) const { return values[static_cast<size_t>(kind)]; }
};

}  // namespace tether
