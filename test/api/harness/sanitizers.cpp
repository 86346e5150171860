// What the tests need from the sanitizers' runtime. In a plain build most of it does nothing.
#include "sanitizers.hpp"

#ifdef __SANITIZE_ADDRESS__

#include <sanitizer/common_interface_defs.h>
#include <sanitizer/lsan_interface.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>

namespace {

bool leaks_are_excused = false;

}  // namespace

extern "C" [[gnu::visibility("default")]] int __lsan_is_turned_off() { return leaks_are_excused ? 1 : 0; }

// GCC ships no header that declares this.
extern "C" size_t __sanitizer_get_current_allocated_bytes();

// UBSan opens a pipe to probe a vtable, and calls the object invalid if it cannot. Tests run out of
// descriptors on purpose, so this pipe, which the provider does not use, is exempt from the soft limit.
extern "C" [[gnu::visibility("default")]] int pipe(int ends[2]) noexcept {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit lifted{limit.rlim_max, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &lifted);
  const int result = pipe2(ends, 0);
  setrlimit(RLIMIT_NOFILE, &limit);
  return result;
}

namespace tether::test {

void send_sanitizer_reports_to(int fd) { __sanitizer_set_report_fd(reinterpret_cast<void*>(intptr_t{fd})); }
bool report_leaks() { return __lsan_do_recoverable_leak_check() != 0; }
size_t heap_in_use() { return __sanitizer_get_current_allocated_bytes(); }
void excuse_leaks() { leaks_are_excused = true; }

}  // namespace tether::test

#else

#include <malloc.h>

#include <array>

namespace tether::test {

void send_sanitizer_reports_to(int /*fd*/) {}
bool report_leaks() { return false; }

// What lies in the thread's cache counts as in use, so each of its bins is filled first.
size_t heap_in_use() {
  for (size_t size = 24; size <= 1032; size += 16) {
    std::array<void* volatile, 32> blocks;
    for (auto& block : blocks) block = malloc(size);
    for (const auto& block : blocks) free(block);
  }
  return mallinfo2().uordblks + mallinfo2().hblkhd;
}

void excuse_leaks() {}

}  // namespace tether::test

#endif
