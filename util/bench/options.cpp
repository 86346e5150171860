// Parses the command line. CLI11 is slow to compile, so no other file includes it.
#include "util/bench/options.hpp"

#include <CLI/CLI.hpp>
#include <map>

#include "base/text.hpp"

namespace tether::bench {
namespace {

constexpr int kUsageError = 2;
constexpr std::size_t kMostPosted = 10'000'000;

// Turns 8k, 8 KiB and 8KB alike into 8192.
std::string to_bytes(const std::string& text) {
  if (const auto bytes = parse_size(text)) return std::to_string(*bytes);
  throw CLI::ValidationError("'" + text + "' is not a size, such as 8, 4k, 64 KiB or 1M");
}

Seconds to_seconds(const std::string& text) {
  using namespace std::chrono_literals;
  if (const auto time = parse_duration(text); time && *time >= 1ms && *time <= 1h) return *time;
  throw CLI::ValidationError("'" + text + "' is not a time from 1 ms to 1 h, such as 0.2 or 50ms");
}

// libfabric would search the parts, and might find another build there.
void refuse_search_path(const std::string& folder) {
  if (folder.find(':') != std::string::npos) throw CLI::ValidationError("'" + folder + "' has a colon in it");
}

void add_subjects(CLI::App& app, Options& options) {
  static const std::map<std::string, Test> tests{{"latency", Test::kLatency},
                                                 {"stream", Test::kStream},
                                                 {"match", Test::kMatch},
                                                 {"reset", Test::kReset}};
  app.add_option("test", "latency (the default), stream (message rate and bandwidth), match or reset")
      ->check(CLI::IsMember(tests))
      ->each([&options](const std::string& name) { options.test = tests.at(name); })
      ->option_text(" ");
  app.add_option("-p,--provider", options.providers, "Providers; ratios are to the first (default: tether)")
      ->option_text("NAME,...");
  app.add_option("--plugin", options.plugins, "Folders with builds of a plugin; ratios are to the first")
      ->check(CLI::ExistingDirectory)
      ->each(refuse_search_path)
      ->option_text("FOLDER,...");
  app.add_option("-s,--size", options.sizes, "Message sizes (default: 8,4k,64k,1M; for match and reset, 8)")
      ->transform(to_bytes)
      ->option_text("SIZE,...");
  app.add_option("--posted", options.posted, "Receives kept posted in match (default: 200,20000)")
      ->check(CLI::Range(std::size_t{1}, kMostPosted))
      ->option_text("N,...");
  app.add_option("--cpus", options.cpus, "The two CPUs to run on (default: the first two cores)")
      ->option_text("A,B");
  for (const char* list : {"--provider", "--plugin", "--size", "--posted", "--cpus"}) {
    app.get_option(list)->delimiter(',')->allow_extra_args(false);
  }
}

void add_seconds(CLI::App& app, const std::string& name, Seconds& value, const std::string& help) {
  app.add_option(name, help)
      ->each([&value](const std::string& text) { value = to_seconds(text); })
      ->option_text("TIME");
}

void add_durations(CLI::App& app, Options& options) {
  app.add_option("-r,--runs", options.runs, "Runs behind each median (default: 5)")
      ->check(CLI::Range(1, 10'000))
      ->option_text("N");
  add_seconds(app, "-t,--time", options.time, "Length of a run's timed part (default: 0.2 s)");
  add_seconds(app, "--timeout", options.timeout, "Give up on a run that is this late (default: 30 s)");
}

void check_combination(const Options& options) {
  if (options.test != Test::kMatch && !options.posted.empty()) {
    throw CLI::ValidationError("--posted", "only the match test keeps receives posted");
  }
  if (!options.cpus.empty() && (options.cpus.size() != 2 || options.cpus[0] == options.cpus[1])) {
    throw CLI::ValidationError("--cpus", "name two different CPUs, such as 0,1");
  }
}

void fill_defaults(Options& options) {
  using List = std::vector<std::size_t>;
  const bool match = options.test == Test::kMatch;
  const bool small = match || options.test == Test::kReset;
  if (options.plugins.empty()) options.plugins = {""};
  if (options.sizes.empty()) options.sizes = small ? List{8} : List{8, 4 << 10, 64 << 10, 1 << 20};
  if (options.posted.empty()) options.posted = match ? List{200, 20'000} : List{0};
}

}  // namespace

std::variant<Options, int> parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Measures tagged messages of any libfabric provider between two pinned processes.",
               "tether-bench");
  app.set_version_flag("--version", "tether-bench " PACKAGE_VERSION);
  app.footer("Example: tether-bench latency --provider shm,tether --size 8,1M");
  app.failure_message([](const CLI::App* self, const CLI::Error& error) {
    return "tether-bench: " + CLI::FailureMessage::simple(self, error);
  });
  add_subjects(app, options);
  add_durations(app, options);
  try {
    app.parse(argc, argv);
    check_combination(options);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  fill_defaults(options);
  return options;
}

}  // namespace tether::bench
