// What both white-box programs share: time limits, test data, and loopback networks.
#pragma once

// Boost goes first: it has functions named Test, which Criterion makes a macro.
// clang-format off
#include <boost/container/small_vector.hpp>
#include <criterion/criterion.h>
// clang-format on

#include <functional>
#include <source_location>
#include <vector>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "base/ip.hpp"
#include "base/params.hpp"
#include "base/status.hpp"

// A test with a time limit, far above what it takes on a busy machine.
#define TIMED_TEST(suite, name) Test(suite, name, .fini = tether::abort_on_leak, .timeout = 60)

// The table of links: one test on each, whose body gets the link as `kind`. A new link adds a line here.
// A suite whose name ends in that of a link is left out unless the link is tested; see test/environment.hpp.
#define TEST_ON_EACH_LINK(suite, name)                                \
  static void name(tether::LinkKind kind);                            \
  TIMED_TEST(suite##_shm, name) { name(tether::LinkKind::kShm); }     \
  TIMED_TEST(suite##_tcp, name) { name(tether::LinkKind::kTcp); }     \
  TIMED_TEST(suite##_verbs, name) { name(tether::LinkKind::kVerbs); } \
  static void name(tether::LinkKind kind)

// The same, for the links that have one-sided reads.
#define TEST_ON_EACH_READING_LINK(suite, name)                        \
  static void name(tether::LinkKind kind);                            \
  TIMED_TEST(suite##_shm, name) { name(tether::LinkKind::kShm); }     \
  TIMED_TEST(suite##_verbs, name) { name(tether::LinkKind::kVerbs); } \
  static void name(tether::LinkKind kind)

namespace tether {

using Buffer = std::vector<std::byte>;

inline constexpr size_t kLongestNoise = 4 << 20;

// Random bytes that last as long as the process. They start `skew` (modulo 4096) bytes into a page.
Bytes noise(size_t length, size_t skew = 0);

// Criterion ignores the exit status by which LeakSanitizer would report one.
void abort_on_leak();

bool same_bytes(Bytes left, Bytes right);

// Pairs of digits, with any spaces between the pairs, and then zeros up to `length`.
Buffer from_hex(std::string_view text, size_t length = 0);

// What `action` writes there, warnings included.
std::string stderr_of(const std::function<void()>& action);

// Runs `action` while operator new refuses more than `largest` bytes. True if bad_alloc came out of it.
bool runs_out_of_memory(size_t largest, const std::function<void()>& action);

// It skips the test in a build without libsodium.
Key key_or_skip(std::string_view secret);

// 127.0.0.`host`.
Ip loopback(uint8_t host = 1);

// The defaults, with `kind` as the only link.
Params only_on(LinkKind kind);

// Repeats `step` until `done`, and fails the test if that takes many seconds.
void repeat_until(const std::function<void()>& step, const std::function<bool()>& done,
                  std::source_location caller = std::source_location::current());

void must(Status status, std::source_location caller = std::source_location::current());

template <class T>
T must(Result<T> result, std::source_location caller = std::source_location::current()) {
  must(result.status(), caller);
  return std::move(*result);
}

}  // namespace tether
