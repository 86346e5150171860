// Runs batches of rounds in step with the other processes, and sizes them to the time that was asked for.
#include "util/bench/side.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <vector>

#include "util/bench/workload.hpp"

namespace tether::bench {
namespace {

// The warm-up ends with a batch that takes this share of the time; it predicts the length of the timed one.
constexpr double kWarmUpShare = 1.0 / 16;

class Side {
 public:
  Side(const Case& subject, const Team& team) : team_(team), workload_(Workload::make(subject, team)) {}

  Sample measure(Length length) {
    run_batch(1);  // Pays for the connection.
    std::uint64_t rounds = 1;
    Seconds elapsed{};
    while ((elapsed = better_of_two(rounds)) < length.time * kWarmUpShare) rounds *= 2;

    Sample sample{};
    if (workload_->variants() > 1) copy_text(sample.variant, select_fastest(rounds));
    rounds = static_cast<std::uint64_t>(std::ceil(static_cast<double>(rounds) * (length.time / elapsed)));
    if (length.rounds > 0) rounds = length.rounds;
    sample.per_message = run_batch(rounds) / (rounds * workload_->messages_per_round());
    if (const std::optional<Delays> delays = workload_->delays()) {
      sample.delays = *delays;
      sample.per_message = delays->median;
    }
    copy_text(sample.provider, workload_->provider());
    return sample;
  }

 private:
  // One batch alone may have met cold memory or lost its CPU.
  Seconds better_of_two(std::uint64_t rounds) {
    const Seconds first = run_batch(rounds);
    return std::min(first, run_batch(rounds));
  }

  // Returns its name.
  std::string select_fastest(std::uint64_t rounds) {
    std::vector<Seconds> times;
    for (std::size_t variant = 0; variant < workload_->variants(); ++variant) {
      workload_->select(variant);
      times.push_back(better_of_two(rounds));
    }
    return workload_->select(static_cast<std::size_t>(std::ranges::min_element(times) - times.begin()));
  }

  // Returns the leader's time on every side, so that all size the next batch alike.
  Seconds run_batch(std::uint64_t rounds) {
    const auto idle = [this] { workload_->poll(); };
    workload_->prepare(++batch_);
    team_.gather(batch_, idle);  // None starts while another is still filling or checking.

    const auto start = std::chrono::steady_clock::now();
    workload_->run(rounds);
    workload_->flush();
    const Seconds ours = std::chrono::steady_clock::now() - start;

    const Seconds leaders = team_.gather(ours, idle).front();
    workload_->verify(batch_);
    return leaders;
  }

  const Team& team_;
  std::unique_ptr<Workload> workload_;
  std::uint64_t batch_ = 0;
};

// libfabric reads these at this process's first call. A choice of links or interfaces by the user stands.
void set_environment(const Case& subject, const Team& team) {
  if (!subject.plugin.empty())
    setenv("FI_PROVIDER_PATH", std::filesystem::absolute(subject.plugin).c_str(), 1);
  if (subject.test == Test::kReset) setenv("FI_TETHER_LINKS", "tcp", 0);
  // Tether's entries cover all interfaces unless this narrows them. No RDMA port is on loopback.
  const char* const links = getenv("FI_TETHER_LINKS");
  const bool names_verbs = links != nullptr && strcasestr(links, "verbs") != nullptr;
  if (team.one_host && !names_verbs) setenv("FI_TETHER_IFACE", "lo", 0);
}

}  // namespace

Sample run_side(const Case& subject, const Team& team, Length length) {
  set_environment(subject, team);
  return Side(subject, team).measure(length);
}

}  // namespace tether::bench
