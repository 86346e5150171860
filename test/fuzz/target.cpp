// The fuzz targets' clock, and their way to fail.
#include "test/fuzz/target.hpp"

#include <cstdio>
#include <cstdlib>

namespace tether {
namespace {

Time fuzz_time{std::chrono::hours(1)};

}  // namespace

Time now() { return fuzz_time; }
void pass_time(Duration time) { fuzz_time += time; }

void require(bool holds, const char* what, std::source_location caller) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: expected that %s\n", caller.file_name(), caller.line(), what);
  std::abort();
}

}  // namespace tether
