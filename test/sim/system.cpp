// What the provider gets in place of the system: a clock that the simulator moves, and no sockets.
#include "test/sim/system.hpp"

#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/log.hpp"
#include "test/sim/memory.hpp"
#include "test/sim/report.hpp"

namespace tether {
namespace {

Time simulated_time = sim::kDawn;
bool is_info_always_on = false;
bool is_flushing_log = false;
std::vector<std::string> untaken_warnings;

// The log drops a repeat of one of its last four warnings, and all past a hundred in a minute.
void flush_log() {
  static Time minute = sim::kDawn + std::chrono::hours(24);
  static unsigned lines = 0;
  const Time time = std::exchange(simulated_time, minute += std::chrono::minutes(1));
  is_flushing_log = true;
  for (int i = 0; i < 4; ++i) log_warning("%u", ++lines);
  is_flushing_log = false;
  simulated_time = time;
}

}  // namespace

Time now() { return simulated_time; }

void sim::set_clock(Time time) { simulated_time = time; }

void sim::capture_log() {
  static const fi_provider provider{};
  setenv("FI_LOG_LEVEL", "info", 1);
  log_as(&provider);
}

void sim::always_log_info(bool is_on) { is_info_always_on = is_on; }

std::vector<std::string> sim::take_warnings() {
  if (!untaken_warnings.empty()) flush_log();
  return std::exchange(untaken_warnings, {});
}

}  // namespace tether

// With these three, the program needs no libfabric, nor the signal handlers that its libraries install.
const char* fi_strerror(int error) { return std::strerror(error); }

int fi_log_enabled(const fi_provider* /*provider*/, fi_log_level level, fi_log_subsys /*subsystem*/) {
  if (tether::is_flushing_log) return 0;
  return level == FI_LOG_WARN || tether::is_info_always_on || tether::sim::is_tracing ? 1 : 0;
}

void fi_log(const fi_provider* /*provider*/, fi_log_level level, fi_log_subsys /*subsystem*/,
            const char* /*function*/, int /*line*/, const char* format, ...) {
  std::array<char, 768> line;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  TRACE("log: %.*s", static_cast<int>(std::strcspn(line.data(), "\n")), line.data());
  const tether::sim::Running running(tether::sim::Running::kSimulator);
  if (level == FI_LOG_WARN) tether::untaken_warnings.emplace_back(line.data());
}
