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

namespace tether {
namespace {

const fi_provider* log_provider = nullptr;

// On the stack, since "out of memory" is one of the things to say.
using Line = std::array<char, 768>;

bool enabled(fi_log_level level) {
  return log_provider != nullptr && fi_log_enabled(log_provider, level, FI_LOG_EP_CTRL) != 0;
}

void to_libfabric(fi_log_level level, const Line& line) {
  fi_log(log_provider, level, FI_LOG_EP_CTRL, "tether", 0, "%s\n", line.data());
}

void warn(const Line& line) {
  if (std::getenv("FI_LOG_LEVEL") == nullptr) {
    dprintf(STDERR_FILENO, "tether: %s\n", line.data());
  } else if (enabled(FI_LOG_WARN)) {
    to_libfabric(FI_LOG_WARN, line);
  }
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
  warn(line);
}

void log_info(const char* format, ...) {
  if (!enabled(FI_LOG_INFO)) return;
  Line line;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  to_libfabric(FI_LOG_INFO, line);
}

bool warn_if_exhausted(Status status, const char* act) {
  if (!status.is_exhaustion()) return false;
  log_warning("cannot %s: %s; check %s", act, status.text(),
              status.is_out_of_descriptors() ? "`ulimit -n`, since each peer takes a descriptor"
                                             : "`ulimit -v` and the memory limit of the job");
  return true;
}

void write_to_stderr(std::string_view text) { std::ignore = write(STDERR_FILENO, text.data(), text.size()); }

std::string quoted(std::string_view text) {
  constexpr size_t kLongest = 100;
  std::string result = "\"";
  for (const char c : text.substr(0, kLongest)) {
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\') {
      result += c;
    } else {
      std::array<char, 5> escape{};
      std::snprintf(escape.data(), escape.size(), "\\x%02x", static_cast<unsigned char>(c));
      result += escape.data();
    }
  }
  return result + (text.size() > kLongest ? "...\"" : "\"");
}

}  // namespace tether
