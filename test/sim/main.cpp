// The simulator: the real engine and sessions over a fake network and a fake clock, from one seed a run.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <optional>
#include <span>
#include <string_view>

#include "test/sim/regressions.hpp"
#include "test/sim/report.hpp"
#include "test/sim/system.hpp"
#include "test/sim/world.hpp"

namespace tether::sim {
namespace {

// From this many seeds on, the regressions run too, and a kind of fault that never happened is a failure.
constexpr uint64_t kSeedsForEveryFault = 2000;
// One seed in so many runs twice, to show that it repeats.
constexpr uint64_t kRepeatPeriod = 64;
// Of real time for that many seeds. It ends a loop inside one poll.
constexpr unsigned kPatienceSeconds = 60;

#ifdef HAVE_SODIUM
constexpr bool kHasEveryFeature = true;
#else
constexpr bool kHasEveryFeature = false;
#endif

struct Options {
  uint64_t first = 1;
  uint64_t seeds = 0;
  bool traces = false;
};

std::optional<Options> parse_options(std::span<char*> arguments) {
  Options options;
  for (; arguments.size() >= 2; arguments = arguments.subspan(2)) {
    const std::string_view name = arguments[0];
    const std::string_view text = arguments[1];
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end()) return std::nullopt;
    if (name == "--seed") {
      options = {value, 1, true};
    } else if (name == "--seeds" || name == "--first") {
      (name == "--seeds" ? options.seeds : options.first) = value;
    } else {
      return std::nullopt;
    }
  }
  return arguments.empty() && options.seeds > 0 ? std::optional(options) : std::nullopt;
}

void run_seeds(const Options& options, volatile uint64_t& current) {
  capture_log();
  if (options.seeds >= kSeedsForEveryFault) {
    alarm(kPatienceSeconds);
    for (const uint64_t seed : kRegressions) {
      current = seed;
      run(seed);
    }
    totals = {};
  }
  is_tracing = options.traces;
  for (uint64_t done = 0; done < options.seeds; ++done) {
    const uint64_t seed = options.first + done;
    current = seed;
    if (done % kRepeatPeriod == 0) alarm(kPatienceSeconds);
    const uint64_t digest = run(seed);
    if (seed % kRepeatPeriod != 0) continue;
    const auto counted = totals;
    is_tracing = false;
    REQUIRE(run(seed) == digest, "the seed does not repeat its run");
    totals = counted;
  }
}

int report(const Options& options) {
  const bool has_every_fault = options.traces || print_totals();
  const double milliseconds = 1000.0 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  std::printf("%" PRIu64 " seeds from %" PRIu64 " passed, in %.3f ms of CPU time each\n", options.seeds,
              options.first, milliseconds / static_cast<double>(options.seeds));
  if (has_every_fault || options.seeds < kSeedsForEveryFault) return EXIT_SUCCESS;
  std::puts(kHasEveryFeature ? "FAILED: a kind of fault never happened"
                             : "skipped: the check of the totals, which needs libsodium");
  return kHasEveryFeature ? EXIT_FAILURE : EXIT_SUCCESS;
}

// The seeds run in a child, so that any end of it, a crash or a sanitizer's too, can name its seed.
int supervise(const char* program, const Options& options) {
  struct Progress {
    volatile uint64_t seed;
    volatile bool is_done;
  };
  void* const memory =
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const pid_t child = memory != MAP_FAILED ? fork() : -1;
  auto* const progress = static_cast<Progress*>(memory);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    run_seeds(options, progress->seed);
    progress->is_done = true;
    return report(options);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) {
    std::perror(program);
    return EXIT_FAILURE;
  }
  if (WIFSIGNALED(status)) std::printf("FAILED: %s\n", strsignal(WTERMSIG(status)));
  if (!progress->is_done)
    std::printf("seed %" PRIu64 " failed; to trace it: %s --seed %" PRIu64 "\n", progress->seed, program,
                progress->seed);
  return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace tether::sim

int main(int count, char** arguments) {
  const auto options =
      tether::sim::parse_options(std::span(arguments, static_cast<size_t>(count)).subspan(1));
  if (options) return tether::sim::supervise(arguments[0], *options);
  std::fprintf(stderr, "Usage: %s --seeds N [--first S]\n       %s --seed S    (with a trace)\n",
               arguments[0], arguments[0]);
  return 2;
}
