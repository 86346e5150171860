// Checks that say which case of a table failed, and that work in threads and child processes too.
#pragma once

#include <cstdint>
#include <source_location>
#include <string>

#include "../../environment.hpp"

namespace tether::test {

using Where = std::source_location;

// Seconds after which Criterion ends a test. Every wait has a shorter deadline with a better message.
constexpr double kTimeLimit = 180;

// Fails the test. Criterion can only be reached from the test's own thread, so any other thread or process
// prints the message and exits with a failure.
[[noreturn]] void fail(const std::string& what, Where where = Where::current());

// Ends the test as skipped. Only the test's own thread may call it.
void skip(const std::string& reason);

inline void check(bool holds, const char* what, Where where = Where::current()) {
  if (!holds) fail(what, where);
}

[[noreturn]] void fail_unequal(int64_t actual, int64_t expected, const char* what, Where where);

// Compares integers and enumerators of any width.
void check_eq(auto actual, auto expected, const char* what, Where where = Where::current()) {
  if (static_cast<int64_t>(actual) != static_cast<int64_t>(expected)) {
    fail_unequal(static_cast<int64_t>(actual), static_cast<int64_t>(expected), what, where);
  }
}

inline void check_ok(int64_t result, const char* call, Where where = Where::current()) {
  check_eq(result, 0, call, where);
}

inline void check_has(uint64_t bits, uint64_t wanted, const char* what, Where where = Where::current()) {
  check_eq(bits & wanted, wanted, what, where);
}

void check_text(const std::string& actual, const char* expected, Where where = Where::current());
void check_contains(const std::string& text, const char* part, Where where = Where::current());

// Names the case that is running; a failure lists every Case in scope.
class Case {
 public:
  [[gnu::format(printf, 2, 3)]] explicit Case(const char* format, ...);
  ~Case();
  Case(const Case&) = delete;
  Case& operator=(const Case&) = delete;

  static std::string describe_all();

 private:
  const Case* outer_;
  char name_[160];
};

// The `.init` of every suite: a known environment that keeps all traffic on loopback.
void set_up();

// The `.fini` of every suite: under the sanitizers, a leak fails the run.
void tear_down();

// For the rest of a test in which an endpoint must do nothing unless it is polled.
void use_manual_progress();

// For the rest of a test that checks something which TETHER_TEST_MAX_LINKS rightly changes.
void use_default_link_cap();

// Sets an environment variable, or unsets it if `value` is null, for as long as it lives.
class Variable {
 public:
  Variable(const char* name, const char* value);
  ~Variable();
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

 private:
  const char* name_;
  bool was_set_;
  std::string old_value_;
};

// Collects what is written to descriptor 2 from its construction until finish().
class StderrCapture {
 public:
  StderrCapture();
  ~StderrCapture();
  StderrCapture(const StderrCapture&) = delete;
  StderrCapture& operator=(const StderrCapture&) = delete;

  [[nodiscard]] std::string so_far() const;
  std::string finish();

 private:
  int original_;
  int file_;
};

}  // namespace tether::test
