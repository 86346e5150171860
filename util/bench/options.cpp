// Parses the command line. CLI11 is slow to compile, so no other file includes it.
#include "util/bench/options.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>
#include <utility>

#include "base/text.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

constexpr int kUsageError = 2;
constexpr std::size_t kMostPosted = 10'000'000;

constexpr std::size_t kMostThreads = 2;  // One for each CPU.
constexpr const char* kLoads =
    "none, idle=N, tcp=N, posted=N, unexpected=N, thread-safe, connections=N, threads=N or polls-another";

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

Load to_load(const std::string& text) {
  for (const Load plain : {Load(), Load{Load::Kind::kThreadSafe}, Load{Load::Kind::kPollsAnother}}) {
    if (text == plain.text()) return plain;
  }
  const std::size_t equals = text.find('=');
  const auto* name =
      std::ranges::find(Load::kNames.begin() + 1, Load::kNames.end() - 2, text.substr(0, equals));
  const auto count = equals == std::string::npos ? std::nullopt : parse_count(text.substr(equals + 1));
  if (name == Load::kNames.end() - 2 || !count || *count == 0 || *count > kMostPosted) {
    throw CLI::ValidationError("'" + text + "' is not a load: " + kLoads);
  }
  return {static_cast<Load::Kind>(name - Load::kNames.begin()), *count};
}

void add_test(CLI::App& app, Test& test) {
  std::vector<std::string> names(kTests.size());
  std::ranges::transform(kTests, names.begin(), &TestTraits::name);
  std::string help = "latency (the default)";
  for (const std::string& name : std::span(names).subspan(1)) help += ", " + name;
  app.add_option("test", std::as_const(help))
      ->check(CLI::IsMember(names))
      ->each([&test, names](const std::string& name) {
        test = static_cast<Test>(std::ranges::find(names, name) - names.begin());
      })
      ->option_text(" ");
}

void add_lists(CLI::App& app, Options& options) {
  app.add_option("-p,--provider", options.providers,
                 "Providers or raw-* limits; ratios are to the first (default: tether)")
      ->option_text("NAME,...");
  app.add_option("--plugin", options.plugins, "Folders with builds of a plugin; ratios are to the first")
      ->check(CLI::ExistingDirectory)
      ->each(refuse_search_path)
      ->option_text("FOLDER,...");
  app.add_option("-s,--size", options.sizes, "Message sizes (default: 8,4k,64k,1M, or for some tests 8)")
      ->transform(to_bytes)
      ->option_text("SIZE,...");
  app.add_option("--posted", options.posted, "Receives kept posted in match (default: 200,20000)")
      ->check(CLI::Range(std::size_t{1}, kMostPosted))
      ->option_text("N,...");
  app.add_option("--load", kLoads)
      ->take_all()
      ->each([&options](const std::string& text) { options.loads.push_back(to_load(text)); })
      ->option_text("LOAD,...");
  app.add_option("--cpus", options.cpus, "The two CPUs to run on (default: the first two cores)")
      ->option_text("A,B");
  for (const char* list : {"--provider", "--plugin", "--size", "--posted", "--load", "--cpus"}) {
    app.get_option(list)->delimiter(',')->allow_extra_args(false);
  }
}

void add_conditions(CLI::App& app, Case& common) {
  app.add_option("--offset", common.offset, "Start every buffer this many bytes into a cache line")
      ->check(CLI::Range(0, 63))
      ->option_text("N");
  app.add_flag("--fresh", common.fresh, "In latency and exchange, write and read every payload in full");
  app.add_option("--ranks", common.ranks, "Processes in crowd (default: 16)")
      ->check(CLI::Range(2, 64))
      ->option_text("N");
}

void add_hosts(CLI::App& app, Options& options) {
  app.add_option("--listen", options.listen, "Be the other host of one measurement, at this address")
      ->option_text("ADDRESS");
  app.add_option("--connect", options.connect, "Measure between this host and one that listens")
      ->excludes("--listen", "--plugin")
      ->option_text("ADDRESS");
  app.add_option("--port", options.port, "The port of --listen and --connect (default: 18600)")
      ->option_text("N");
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
  add_seconds(app, "-t,--time", options.length.time, "Length of a run's timed part (default: 0.2 s)");
  app.add_option("--rounds", options.length.rounds, "Time this many rounds instead")
      ->check(CLI::Range(1, 1'000'000'000))
      ->option_text("N");
  add_seconds(app, "--timeout", options.timeout, "Give up on a run that is this late (default: 30 s)");
}

void require(bool holds, const std::string& option, const std::string& complaint) {
  if (!holds) throw CLI::ValidationError(option, complaint);
}

void check_listener(const CLI::App& app) {
  for (const CLI::Option* option : app.parse_order()) {
    const std::string name = option->get_name();
    require(name == "--listen" || name == "--port" || name == "--cpus" || name == "--timeout", name,
            "the host that connects chooses this");
  }
}

void check_limits(const Options& options) {
  for (const std::string& name : options.providers) {
    const Limit* limit = find_limit(name);
    if (limit == nullptr) continue;
    require(options.common.test == Test::kLatency && options.loads.empty(), name,
            "a limit has only the latency test, with no load");
    require(options.connect.empty() || limit->two_hosts, name, "this limit needs one host");
  }
}

void check_sizes(const Options& options) {
  const Test test = options.common.test;
  for (const std::size_t size : options.sizes) {
    require(size > 0 || (test != Test::kWrite && test != Test::kRead), "--size", "RMA needs at least a byte");
    require(test != Test::kAtomic || (size > 0 && size % 8 == 0), "--size",
            "atomics need whole 8-byte words");
    require(test != Test::kPassive || size == 8, "--size", "the passive test adds to one 8-byte word");
  }
  require((test != Test::kAtomic && test != Test::kPassive) || options.common.offset % 8 == 0, "--offset",
          "atomics need aligned words");
}

void check_loads(const Options& options) {
  const Test test = options.common.test;
  for (const Load& load : options.loads) {
    require((load.kind == Load::Kind::kConnections) == (test == Test::kConnections), "--load",
            "the connections test takes connections=N, and no other test does");
    require((load.kind == Load::Kind::kThreads) == (test == Test::kThreads), "--load",
            "the threads test takes threads=N, and no other test does");
    require(test != Test::kThreads || load.count <= kMostThreads, "--load",
            "there are two CPUs for the threads");
    require(load.kind != Load::Kind::kPollsAnother || test == Test::kPassive, "--load",
            "only the passive test takes polls-another");
    require(test == Test::kLatency || test == Test::kStream || test == Test::kConnections ||
                test == Test::kThreads ||
                (test == Test::kPassive &&
                 (load.kind == Load::Kind::kNone || load.kind == Load::Kind::kPollsAnother)),
            "--load", "only the latency and stream tests take such a load");
  }
}

void check_combination(const Options& options) {
  const Test test = options.common.test;
  const std::vector<unsigned>& cpus = options.cpus;
  require(options.posted.empty() || test == Test::kMatch, "--posted",
          "only the match test keeps receives posted");
  require(!options.common.fresh || test == Test::kLatency || test == Test::kExchange, "--fresh",
          "only the latency and exchange tests have it");
  require(options.common.ranks == 0 || test == Test::kCrowd, "--ranks", "only the crowd test has it");
  require(options.connect.empty() || traits(test).two_hosts, "--connect", "this test needs one host");
  require(cpus.empty() || (cpus.size() == 2 && cpus[0] != cpus[1]), "--cpus",
          "name two different CPUs, such as 0,1");
  check_limits(options);
  check_loads(options);
  check_sizes(options);
}

std::vector<Load> default_loads(Test test) {
  if (test == Test::kConnections) return {{Load::Kind::kConnections, 1}, {Load::Kind::kConnections, 1000}};
  if (test == Test::kThreads) return {{Load::Kind::kThreads, 1}, {Load::Kind::kThreads, kMostThreads}};
  return {Load()};
}

void fill_defaults(Options& options) {
  using List = std::vector<std::size_t>;
  const Test test = options.common.test;
  const bool match = test == Test::kMatch;
  const bool small = match || test == Test::kReset || test == Test::kSolo || test == Test::kConnections ||
                     test == Test::kThreads;
  if (options.common.ranks == 0) options.common.ranks = traits(test).ranks;
  if (options.plugins.empty()) options.plugins = {""};
  if (options.loads.empty()) options.loads = default_loads(test);
  if (options.sizes.empty()) options.sizes = small ? List{8} : List{8, 4 << 10, 64 << 10, 1 << 20};
  if (test == Test::kGetinfo) options.sizes = {0};
  if (test == Test::kPassive) options.sizes = {sizeof(std::uint64_t)};
  if (options.posted.empty()) options.posted = match ? List{200, 20'000} : List{0};
}

// Replaces each case by one for each of the values.
template <typename Value>
void multiply(std::vector<Case>& cases, Value Case::* field, const std::vector<Value>& values) {
  for (const Case& subject : std::exchange(cases, {})) {
    for (const Value& value : values) cases.emplace_back(subject).*field = value;
  }
}

}  // namespace

std::vector<Case> Options::cases_at(std::size_t size) const {
  std::vector cases{common};
  cases.front().size = size;
  multiply(cases, &Case::provider, providers);
  multiply(cases, &Case::plugin, plugins);
  multiply(cases, &Case::posted, posted);
  multiply(cases, &Case::load, loads);
  return cases;
}

std::variant<Options, int> parse_options(const std::vector<std::string>& arguments) {
  Options options;
  CLI::App app("Measures any libfabric provider, and the machine itself, between pinned processes.",
               "tether-bench");
  app.set_version_flag("--version", "tether-bench " PACKAGE_VERSION);
  app.footer("Example: tether-bench latency --provider shm,tether --size 8,1M");
  app.failure_message([](const CLI::App* self, const CLI::Error& error) {
    return "tether-bench: " + CLI::FailureMessage::simple(self, error);
  });
  add_test(app, options.common.test);
  add_lists(app, options);
  add_conditions(app, options.common);
  add_durations(app, options);
  add_hosts(app, options);
  app.add_option("--csv", options.csv, "Also write every run to this file")->option_text("FILE");
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));  // CLI11 takes them from the back.
    if (!options.listen.empty()) check_listener(app);
    check_combination(options);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  fill_defaults(options);
  return options;
}

}  // namespace tether::bench
