// tether-bench: goes through the sizes, and interleaves the runs of everything that is compared at each.
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <stdexcept>

#include "util/bench/csv.hpp"
#include "util/bench/options.hpp"
#include "util/bench/other_host.hpp"
#include "util/bench/run.hpp"
#include "util/bench/table.hpp"

namespace tether::bench {
namespace {

Sample take_sample(const Runner& runner, const Case& subject) {
  try {
    return runner.run(subject);
  } catch (const std::runtime_error& error) {
    const std::string origin = subject.plugin.empty() ? "" : " in " + subject.plugin;
    throw std::runtime_error(subject.provider + origin + ", " + format_size(subject.size) + ": " +
                             error.what());
  }
}

std::vector<Row> measure_at(std::size_t size, const Options& options, const Runner& runner) {
  std::vector<Row> rows;
  for (const Case& subject : options.cases_at(size)) rows.push_back({subject, {}});
  for (unsigned run = 0; run < options.runs; ++run) {
    for (Row& row : rows) row.samples.push_back(take_sample(runner, row.subject));
  }
  return rows;
}

void lead(const Options& options, const std::vector<std::string>& arguments) {
  std::optional<CsvFile> csv;
  if (!options.csv.empty()) csv.emplace(options.csv);
  std::optional<OtherHost> other_host;
  if (!options.connect.empty()) {
    other_host.emplace(OtherHost::call(options.connect, options.port)).send_arguments(arguments);
  }
  const Runner runner(options, other_host ? &*other_host : nullptr);
  print_heading(options, runner.cpus());
  for (const std::size_t size : options.sizes) {
    const std::vector<Row> rows = measure_at(size, options, runner);
    print_rows(options, rows);
    if (csv) csv->add(rows);
  }
}

// The caller chooses what is measured, but no file, plugin or CPU of this host.
void follow(const Options& ours) {
  const OtherHost caller = OtherHost::await_call(ours.listen, ours.port);
  auto parsed = parse_options(caller.receive_arguments(ours.timeout));
  auto* options = std::get_if<Options>(&parsed);
  if (options == nullptr || options->connect.empty())
    throw std::runtime_error("the caller asked for no test");
  options->cpus = ours.cpus;
  const Runner runner(*options, &caller);
  for (const std::size_t size : options->sizes) measure_at(size, *options, runner);
}

int run_program(const std::vector<std::string>& arguments) {
  const auto parsed = parse_options(arguments);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  const auto& options = std::get<Options>(parsed);
  options.listen.empty() ? lead(options, arguments) : follow(options);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace tether::bench

int main(int argc, char** argv) {
  try {
    return tether::bench::run_program({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tether-bench: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
