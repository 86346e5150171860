// tether-bench: goes through the sizes, and interleaves the runs of everything that is compared at each.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "util/bench/cpus.hpp"
#include "util/bench/options.hpp"
#include "util/bench/run.hpp"
#include "util/bench/table.hpp"

namespace tether::bench {
namespace {

std::vector<Row> rows_at(std::size_t size, const Options& options) {
  std::vector<Row> rows;
  for (const std::string& provider : options.providers) {
    for (const std::string& plugin : options.plugins) {
      for (const std::size_t posted : options.posted)
        rows.push_back({{options.test, provider, plugin, size, posted}, {}});
    }
  }
  return rows;
}

void add_sample(Row& row, const Options& options, const Cpus& cpus, CpuPair pair) {
  try {
    row.samples.push_back(run_once(row.subject, options, cpus, pair));
  } catch (const std::runtime_error& error) {
    const Case& subject = row.subject;
    const std::string origin = subject.plugin.empty() ? "" : " in " + subject.plugin;
    throw std::runtime_error(subject.provider + origin + ", " + format_size(subject.size) + ": " +
                             error.what());
  }
}

void measure(const Options& options) {
  const Cpus cpus;
  const CpuPair pair = cpus.choose(options.cpus);
  print_heading(options, pair);
  for (const std::size_t size : options.sizes) {
    std::vector<Row> rows = rows_at(size, options);
    for (unsigned run = 0; run < options.runs; ++run) {
      for (Row& row : rows) add_sample(row, options, cpus, pair);
    }
    print_rows(rows);
  }
}

}  // namespace
}  // namespace tether::bench

int main(int argc, char** argv) {
  try {
    const auto parsed = tether::bench::parse_options(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    tether::bench::measure(std::get<tether::bench::Options>(parsed));
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tether-bench: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
