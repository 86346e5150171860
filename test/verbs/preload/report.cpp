// With the interposer, a library for LD_PRELOAD. If TETHER_TEST_COUNTS is set, a process says at its exit
// what it has asked of the device, and how many bytes it has copied in calls of 256 or more.
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "test/verbs/interposer.hpp"

namespace {

std::atomic<size_t> copied = 0;

// Each copy goes to a function of the C library that is not replaced here.
void* copy(void* target, const void* source, size_t length) {
  static void (*const volatile move)(const void*, void*, size_t) = bcopy;
  if (length >= 256) copied += length;
  move(source, target, length);
  return target;
}

[[gnu::destructor]] void report() {
  using tether::test::calls_of;
  if (std::getenv("TETHER_TEST_COUNTS") == nullptr) return;
  std::fprintf(stderr, "counts: commands=%zu work_requests=%zu copied=%zu\n", calls_of("command"),
               calls_of("work request"), copied.load());
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* memcpy(void* target, const void* source, size_t length) noexcept {
  return copy(target, source, length);
}
void* memmove(void* target, const void* source, size_t length) noexcept {
  return copy(target, source, length);
}

}  // extern "C"
#pragma GCC visibility pop
