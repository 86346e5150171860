// Failure reports, and the control of a test's environment and stderr.
#include "check.hpp"

#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <vector>

#include "sanitizers.hpp"

namespace tether::test {
namespace {

thread_local const Case* innermost_case = nullptr;
pid_t test_thread = 0;
int uncaptured_stderr = STDERR_FILENO;

std::string describe(int64_t value) {
  std::string text = std::to_string(value);
  if (value < 0 && value > -FI_ERRNO_MAX)
    text += std::string(" (") + fi_strerror(static_cast<int>(-value)) + ")";
  return text;
}

void assign(const char* name, const char* value) {
  check_ok(value != nullptr ? setenv(name, value, 1) : unsetenv(name), "changing the environment");
}

}  // namespace

void fail(const std::string& what, Where where) {
  const std::string report =
      where.file_name() + (":" + std::to_string(where.line())) + ": " + what + Case::describe_all();
  excuse_leaks();
  if (gettid() == test_thread) cr_assert_fail("%s", report.c_str());
  dprintf(uncaptured_stderr, "%s\n", report.c_str());
  _exit(EXIT_FAILURE);
}

void skip(const std::string& reason) {
  excuse_leaks();
  cr_skip_test("%s", reason.c_str());
}

void fail_unequal(int64_t actual, int64_t expected, const char* what, Where where) {
  fail(what + (": got " + describe(actual)) + ", expected " + describe(expected), where);
}

void check_text(const std::string& actual, const char* expected, Where where) {
  if (actual != expected) fail("got \"" + actual + "\", expected \"" + expected + "\"", where);
}

void check_contains(const std::string& text, const char* part, Where where) {
  if (text.find(part) == std::string::npos) fail("\"" + text + "\" lacks \"" + part + "\"", where);
}

Case::Case(const char* format, ...) : outer_(innermost_case) {
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(name_, sizeof name_, format, arguments);
  va_end(arguments);
  innermost_case = this;
}

Case::~Case() { innermost_case = outer_; }

std::string Case::describe_all() {
  std::string text;
  for (const Case* level = innermost_case; level != nullptr; level = level->outer_) {
    text.append("\n  in case: ").append(level->name_);
  }
  return text;
}

void use_manual_progress() { assign("FI_TETHER_PROGRESS", "manual"); }

void use_default_link_cap() { assign("FI_TETHER_MAX_LINKS", nullptr); }

static std::string rdma_devices() {
  std::string names;
  std::error_code none;
  for (const auto& device : std::filesystem::directory_iterator("/sys/class/infiniband", none))
    names += device.path().filename().string() + ",";
  return names;
}

void set_up() {
  test_thread = gettid();
  std::vector<std::string> inherited{"FI_LOG_LEVEL"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    if (setting.starts_with("FI_TETHER_")) inherited.emplace_back(setting.substr(0, setting.find('=')));
  }
  for (const std::string& name : inherited) assign(name.c_str(), nullptr);
  assign("FI_PROVIDER", "tether");  // This leaves the layering providers on.
  assign("FI_TETHER_IFACE", "lo");
  if (is_link_tested("verbs"))
    assign("FI_TETHER_DEVICE", rdma_devices().c_str());  // which lo would leave out
  assign("FI_TETHER_STATS", "1");
  assign("FI_TETHER_PROGRESS", std::getenv("TETHER_TEST_PROGRESS"));
  assign("FI_TETHER_MAX_LINKS", std::getenv("TETHER_TEST_MAX_LINKS"));
  // As in an ordinary program, a careless write to a dead peer's socket is to be fatal.
  std::signal(SIGPIPE, SIG_DFL);
}

// Criterion ignores both a worker's exit status and an assertion made here, but a crash fails the run.
void tear_down() {
  if (report_leaks()) std::abort();
}

Variable::Variable(const char* name, const char* value) : name_(name) {
  const char* old_value = std::getenv(name);
  was_set_ = old_value != nullptr;
  if (was_set_) old_value_ = old_value;
  assign(name, value);
}

Variable::~Variable() { assign(name_, was_set_ ? old_value_.c_str() : nullptr); }

StderrCapture::StderrCapture() : original_(dup(STDERR_FILENO)), file_(memfd_create("stderr", 0)) {
  check(original_ >= 0 && file_ >= 0 && dup2(file_, STDERR_FILENO) >= 0, "cannot redirect stderr");
  // A crash or a child's failure during a capture would otherwise take its report with it.
  if (uncaptured_stderr == STDERR_FILENO) send_sanitizer_reports_to(uncaptured_stderr = original_);
}

StderrCapture::~StderrCapture() {
  dup2(original_, STDERR_FILENO);
  if (uncaptured_stderr == original_) send_sanitizer_reports_to(uncaptured_stderr = STDERR_FILENO);
  close(original_);
  close(file_);
}

std::string StderrCapture::so_far() const {
  std::string text(static_cast<size_t>(lseek(file_, 0, SEEK_END)), '\0');
  check_eq(pread(file_, text.data(), text.size(), 0), text.size(), "bytes read back from stderr");
  return text;
}

std::string StderrCapture::finish() {
  dup2(original_, STDERR_FILENO);
  return so_far();
}

}  // namespace tether::test
