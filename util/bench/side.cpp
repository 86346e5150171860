// Runs batches of rounds in step with the other process, and sizes them to the time that was asked for.
#include "util/bench/side.hpp"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace tether::bench {
namespace {

// The warm-up ends with a batch that takes this share of the time; it predicts the length of the timed one.
constexpr double kWarmUpShare = 0.125;

class Side {
 public:
  Side(const Case& subject, Role role, const Channel& partner)
      : role_(role),
        partner_(partner),
        workload_(Workload::make(subject.test, role, subject.size, subject.posted)),
        endpoint_(subject.provider, subject.posted) {
    endpoint_.set_peer(exchange(endpoint_.address()));
    workload_->start(endpoint_);
  }

  Sample measure(Seconds time) {
    run_batch(1);  // Pays for the connection.
    std::uint64_t rounds = 1;
    Seconds elapsed{};
    while ((elapsed = run_batch(rounds)) < time * kWarmUpShare) rounds *= 2;
    rounds = static_cast<std::uint64_t>(std::ceil(static_cast<double>(rounds) * (time / elapsed)));

    Sample sample{};
    sample.per_message = run_batch(rounds) / (rounds * workload_->messages_per_round());
    if (const std::optional<Delays> delays = workload_->delays()) {
      sample.delays = *delays;
      sample.per_message = delays->median;
    }
    std::snprintf(sample.provider.data(), sample.provider.size(), "%s", endpoint_.provider());
    return sample;
  }

 private:
  // Returns the leader's time on both sides, so that both size the next batch alike.
  Seconds run_batch(std::uint64_t rounds) {
    ++batch_;
    for (const Message& message : workload_->sources()) message.fill_body(batch_);
    exchange(batch_);  // Neither starts while the other is still filling or checking.

    const auto start = std::chrono::steady_clock::now();
    workload_->run(endpoint_, rounds);
    const Seconds ours = std::chrono::steady_clock::now() - start;

    const Seconds theirs = exchange(ours);
    workload_->check_last_round(batch_);
    return role_ == Role::kLeader ? ours : theirs;
  }

  // Keeps polling meanwhile, since the other side may be waiting for a message that we have injected.
  // The parent holds both ends open, and ends this process if the other one dies.
  template <typename Record>
  Record exchange(const Record& ours) {
    partner_.send(ours);
    while (!partner_.ready()) endpoint_.poll();
    return partner_.receive<Record>().value();
  }

  Role role_;
  const Channel& partner_;
  std::unique_ptr<Workload> workload_;
  Endpoint endpoint_;
  std::uint64_t batch_ = 0;
};

}  // namespace

Sample run_side(const Case& subject, Role role, Seconds time, const Channel& partner) {
  // libfabric reads these at this process's first call. A choice of links by the user stands.
  if (!subject.plugin.empty())
    setenv("FI_PROVIDER_PATH", std::filesystem::absolute(subject.plugin).c_str(), 1);
  if (subject.test == Test::kReset) setenv("FI_TETHER_LINKS", "tcp", 0);
  return Side(subject, role, partner).measure(time);
}

}  // namespace tether::bench
