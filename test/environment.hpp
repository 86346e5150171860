// What the environment tells the tests: which links to test, and on what machine.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <type_traits>

namespace tether::test {

inline bool is_link(std::string_view name) { return name == "shm" || name == "tcp" || name == "verbs"; }

// TETHER_TEST_LINKS is a list with commas. A misspelt name is fatal, or tests would pass on no link at all.
inline bool is_link_tested(std::string_view name) {
  const char* const chosen = std::getenv("TETHER_TEST_LINKS");
  const std::string_view list = chosen != nullptr && *chosen != '\0' ? chosen : "shm,tcp";
  bool is_listed = false;
  for (size_t start = 0; start <= list.size();) {
    const size_t end = std::min(list.find(',', start), list.size());
    const std::string_view item = list.substr(start, end - start);
    if (!is_link(item)) {
      std::fputs("TETHER_TEST_LINKS may list only shm, tcp and verbs\n", stderr);
      std::abort();
    }
    is_listed |= item == name;
    start = end + 1;
  }
  return is_listed;
}

// The machine of test/guest/run, which is some tens of times slower than its host.
inline bool is_emulated() { return std::getenv("TETHER_GUEST") != nullptr; }

// A count or a limit, and what stands for it on that machine.
template <class T>
T unless_emulated(T usual, std::type_identity_t<T> emulated) {
  return is_emulated() ? emulated : usual;
}

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kIsSanitized = true;
#else
inline constexpr bool kIsSanitized = false;
#endif

inline bool is_slowed() { return is_emulated() || kIsSanitized; }

// For the few counts that also take too long under the sanitizers.
template <class T>
T unless_slowed(T usual, std::type_identity_t<T> slowed) {
  return is_slowed() ? slowed : usual;
}

}  // namespace tether::test
