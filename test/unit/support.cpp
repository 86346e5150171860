// What both white-box programs share: time limits, test data, and loopback networks.
#include "test/unit/support.hpp"

#include <random>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace tether {

void abort_on_leak() {
#ifdef __SANITIZE_ADDRESS__
  if (__lsan_do_recoverable_leak_check() != 0) std::abort();
#endif
}

Bytes noise(size_t length, size_t skew) {
  constexpr size_t kPage = 4096;
  alignas(kPage) static std::array<uint64_t, (kLongestNoise + kPage) / sizeof(uint64_t)> words;
  static size_t filled = 0;
  static std::mt19937_64 generator;
  cr_assert(length <= kLongestNoise);
  for (; filled * sizeof(uint64_t) < length + kPage; ++filled) words[filled] = generator();
  return std::as_bytes(std::span(words)).subspan(skew % kPage, length);
}

bool same_bytes(Bytes left, Bytes right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

Ip loopback(uint8_t host) { return Ip(bytes_of(std::array<uint8_t, 4>{127, 0, 0, host})); }

Params only_on(LinkKind kind) {
  Params params;
  params.links = {};
  params.links[kind] = true;
  return params;
}

void repeat_until(const std::function<void()>& step, const std::function<bool()>& done,
                  std::source_location caller) {
  const Time deadline = now() + std::chrono::seconds(20);
  while (!done()) {
    cr_assert(now() < deadline, "%s:%u waited in vain", caller.file_name(), caller.line());
    step();
  }
}

void must(Status status, std::source_location caller) {
  cr_assert(status.ok(), "%s:%u: %s", caller.file_name(), caller.line(), status.text());
}

}  // namespace tether
