// Reduces the samples of each row to a median, a spread and a ratio, and lays them out in columns.
#include "util/bench/table.hpp"

#include <rdma/fabric.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <functional>

namespace tether::bench {
namespace {

constexpr double kMillion = 1e6;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::vector<double> seconds_of(const Row& row) {
  std::vector<double> seconds(row.samples.size());
  std::ranges::transform(row.samples, seconds.begin(),
                         [](const Sample& sample) { return sample.per_message.count(); });
  return seconds;
}

// Each run is compared with its neighbour in time, which cancels slow drift in the machine's speed.
double paired_ratio(const Row& row, const Row& baseline) {
  std::vector<double> ratios = seconds_of(row);
  std::ranges::transform(ratios, seconds_of(baseline), ratios.begin(), std::divides());
  return median(ratios);
}

std::string describe_conditions(const Case& common) {
  std::string text;
  if (common.test == Test::kCrowd) text += ", " + std::to_string(common.ranks) + " ranks";
  if (common.fresh) text += ", each payload written and read in full";
  if (common.offset > 0) text += ", buffers at offset " + std::to_string(common.offset);
  return text;
}

void print_delays(const Row& row) {
  std::vector<double> deciles;
  Seconds slowest{};
  std::size_t count = 0;
  for (const Sample& sample : row.samples) {
    deciles.push_back(sample.delays.ninth_decile.count());
    slowest = std::max(slowest, sample.delays.slowest);
    count += sample.delays.count;
  }
  std::printf(" %9.1f %9.1f %7zu", median(deciles) * kMillion, slowest.count() * kMillion, count);
}

void print_accesses(const Row& row) {
  const auto typical = [&](Seconds Delays::* field) {
    std::vector<double> values(row.samples.size());
    std::ranges::transform(row.samples, values.begin(),
                           [&](const Sample& sample) { return (sample.delays.*field).count(); });
    return median(values) * kMillion;
  };
  const Sample& worst = *std::ranges::max_element(
      row.samples, {}, [](const Sample& sample) { return sample.delays.slowest_first; });
  std::printf(" %9.1f %9.1f %9.1f", typical(&Delays::mean), typical(&Delays::last_percentile),
              worst.delays.slowest_first.count() * kMillion);
}

void print_row(const Row& row, const Row* baseline, bool with_load) {
  const Case& subject = row.subject;
  const std::vector<double> seconds = seconds_of(row);
  const auto [fastest, slowest] = std::ranges::minmax(seconds);
  const double typical = median(seconds);

  std::printf("%-18s %10s", row.samples.front().provider.data(), format_size(subject.size).c_str());
  if (subject.test == Test::kMatch) std::printf(" %8zu", subject.posted);
  if (with_load) std::printf(" %18s", subject.load.text().c_str());
  std::printf(" %11.4f", typical * kMillion);
  if (subject.test == Test::kStream) {
    std::printf(" %12.0f %10.1f", 1 / typical, static_cast<double>(subject.size) / typical / kMillion);
  }
  if (subject.test == Test::kReset) print_delays(row);
  if (subject.test == Test::kPassive) print_accesses(row);
  std::printf(" %6.1f%%", 100 * (slowest - fastest) / typical);
  if (baseline != nullptr) std::printf(" %7.2f", paired_ratio(row, *baseline));
  if (!subject.plugin.empty()) std::printf("  %s", subject.plugin.c_str());
  if (const auto& variant = row.samples.back().variant; variant.front() != '\0')
    std::printf("  (%s)", variant.data());
  std::printf("\n");
}

}  // namespace

std::string format_size(std::size_t bytes) {
  constexpr std::array kUnits{" B", " KiB", " MiB", " GiB"};
  std::size_t unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return std::to_string(bytes) + kUnits[unit];
}

void print_heading(const Options& options, CpuPair cpus) {
  const Test test = options.common.test;
  std::printf("# %s: %s%s\n", traits(test).name, traits(test).summary,
              describe_conditions(options.common).c_str());
  std::printf("# libfabric %u.%u, ", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
  if (options.connect.empty()) {
    std::printf("CPUs %u and %u", cpus[0], cpus[1]);
  } else {
    std::printf("CPU %u and host %s", cpus[0], options.connect.c_str());
  }
  if (options.length.rounds > 0) {
    std::printf(", median of %u x %" PRIu64 " rounds, payload checked\n", options.runs,
                options.length.rounds);
  } else {
    std::printf(", median of %u x %g s, payload checked\n", options.runs, options.length.time.count());
  }
  std::printf("%-18s %10s", "provider", "size");
  if (test == Test::kMatch) std::printf(" %8s", "posted");
  if (options.loaded()) std::printf(" %18s", "load");
  std::printf(" %11s", test == Test::kReset ? "us/reset" : "us/message");
  if (test == Test::kStream) std::printf(" %12s %10s", "messages/s", "MB/s");
  if (test == Test::kReset) std::printf(" %9s %9s %7s", "90%", "slowest", "resets");
  if (test == Test::kPassive) std::printf(" %9s %9s %9s", "mean", "99%", "first");
  std::printf(" %7s", "spread");
  if (options.cases_at(0).size() > 1) std::printf(" %7s", "ratio");
  if (!options.plugins.front().empty()) std::printf("  plugin");
  std::printf("\n");
}

void print_rows(const Options& options, std::span<const Row> rows) {
  for (const Row& row : rows) print_row(row, rows.size() > 1 ? &rows.front() : nullptr, options.loaded());
}

}  // namespace tether::bench
