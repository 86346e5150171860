// What the provider gets in place of the system: a clock that the simulator moves, and no sockets.
#include "test/sim/system.hpp"

#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <sys/epoll.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/log.hpp"
#include "test/sim/report.hpp"

namespace tether {
namespace {

Time simulated_time = sim::kDawn;

}  // namespace

Time now() { return simulated_time; }

void sim::set_clock(Time time) { simulated_time = time; }

void sim::capture_log() {
  static const fi_provider provider{};
  setenv("FI_LOG_LEVEL", "info", 1);
  log_as(&provider);
}

}  // namespace tether

// The system call would cost more than all the rest of a poll.
int epoll_wait(int /*epoll*/, epoll_event* /*events*/, int /*most*/, int /*timeout*/) { return 0; }

// With these three, the program needs no libfabric, nor the signal handlers that its libraries install.
const char* fi_strerror(int error) { return std::strerror(error); }

int fi_log_enabled(const fi_provider* /*provider*/, fi_log_level /*level*/, fi_log_subsys /*subsystem*/) {
  return tether::sim::is_tracing ? 1 : 0;
}

void fi_log(const fi_provider* /*provider*/, fi_log_level /*level*/, fi_log_subsys /*subsystem*/,
            const char* /*function*/, int /*line*/, const char* format, ...) {
  std::array<char, 768> line;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  TRACE("log: %.*s", static_cast<int>(std::strcspn(line.data(), "\n")), line.data());
}

// The alignment of an inject's copy decides how it is read, so it must not depend on the heap's history.
void* operator new[](size_t size) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 64, size) != 0) throw std::bad_alloc();
  return memory;
}
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t /*size*/) noexcept { std::free(memory); }
