// Messages to the user, through libfabric's log.
#include "base/log.hpp"

#include <rdma/providers/fi_log.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <tuple>

#include "base/cancellation.hpp"

namespace tether {
namespace {

const fi_provider* log_provider = nullptr;

// On the stack, since "out of memory" is one of the things to say.
using Line = std::array<char, 768>;

bool enabled(fi_log_level level) {
  return log_provider != nullptr && fi_log_enabled(log_provider, level, FI_LOG_EP_CTRL) != 0;
}

void to_libfabric(fi_log_level level, const char* line) {
  const NoCancellation no_cancellation;
  fi_log(log_provider, level, FI_LOG_EP_CTRL, "tether", 0, "%s\n", line);
}

void show(const char* line) {
  if (std::getenv("FI_LOG_LEVEL") == nullptr) {
    const NoCancellation no_cancellation;
    dprintf(STDERR_FILENO, "tether: %s\n", line);
  } else if (enabled(FI_LOG_WARN)) {
    to_libfabric(FI_LOG_WARN, line);
  }
}

// One fault in a large job can give a warning for each peer.
void warn(const Line& line) {
  constexpr uint32_t kMostWarnings = 100;
  constexpr std::chrono::minutes kPeriod(1);
  // Relaxed: a lost race only moves the limit by a line.
  static std::atomic<Time> period_end;
  static std::atomic<uint32_t> warnings;
  if (now() >= period_end.load(std::memory_order_relaxed)) {
    period_end.store(now() + kPeriod, std::memory_order_relaxed);
    warnings.store(0, std::memory_order_relaxed);
  }
  const uint32_t earlier = warnings.fetch_add(1, std::memory_order_relaxed);
  if (earlier < kMostWarnings) show(line.data());
  if (earlier == kMostWarnings) show("after 100 warnings, further ones are dropped for up to a minute");
}

// A dial that keeps failing says the same two or three things in turn.
bool repeats_a_recent_warning(const Line& line) {
  // Relaxed: they order nothing, and a lost race only repeats a line.
  static std::array<std::atomic<size_t>, 4> recent;
  static std::atomic<size_t> count;
  const size_t hash = std::hash<std::string_view>{}(line.data());
  const auto is_same = [&](const std::atomic<size_t>& other) {
    return other.load(std::memory_order_relaxed) == hash;
  };
  if (std::ranges::any_of(recent, is_same)) return true;
  recent[count.fetch_add(1, std::memory_order_relaxed) % recent.size()].store(hash,
                                                                              std::memory_order_relaxed);
  return false;
}

}  // namespace

void log_as(const fi_provider* provider) { log_provider = provider; }

void log_warning(const char* format, ...) {
  Line line;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  if (!repeats_a_recent_warning(line)) warn(line);
}

void log_new_warning(const char* format, ...) {
  Line line;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  show(line.data());
}

void log_report(const std::string& subject, std::string_view lines) {
  for (const std::string& line : split(lines, "\n"))
    show(std::string(subject).append(": ").append(line).c_str());
}

bool logs_info() { return enabled(FI_LOG_INFO); }

void log_info(const char* format, ...) {
  if (!logs_info()) return;
  Line line;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  to_libfabric(FI_LOG_INFO, line.data());
}

bool warn_if_exhausted(Status status, const char* act) {
  if (!status.is_exhaustion()) return false;
  log_warning("cannot %s: %s; check %s", act, status.text(),
              status.is_out_of_descriptors() ? "`ulimit -n`, since each peer takes a descriptor"
                                             : "`ulimit -v` and the memory limit of the job");
  return true;
}

void write_to_stderr(std::string_view text) {
  const NoCancellation no_cancellation;
  std::ignore = write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace tether
