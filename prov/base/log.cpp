// Messages to the user, through libfabric's log.
#include "base/log.hpp"

#include <rdma/providers/fi_log.h>
#include <unistd.h>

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

bool repeats_last_warning(const Line& line) {
  static std::atomic<size_t> last;  // relaxed: it orders nothing, and a lost race only repeats a line
  const size_t hash = std::hash<std::string_view>{}(line.data());
  return last.exchange(hash, std::memory_order_relaxed) == hash;
}

}  // namespace

void log_as(const fi_provider* provider) { log_provider = provider; }

void log_warning(const char* format, ...) {
  Line line;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  if (repeats_last_warning(line)) return;
  if (std::getenv("FI_LOG_LEVEL") == nullptr) {
    dprintf(STDERR_FILENO, "tether: %s\n", line.data());
  } else if (enabled(FI_LOG_WARN)) {
    to_libfabric(FI_LOG_WARN, line);
  }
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
