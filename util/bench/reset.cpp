// Cuts the link and sends at once. The follower answers with the time of arrival, from the host's one clock.
#include "util/bench/reset.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>
#include <vector>

namespace tether::bench {
namespace {

class Reset final : public Workload {
 public:
  Reset(Role role, std::size_t size) : role_(role), data_(1, size), answer_(1, sizeof(Time)) {}

  [[nodiscard]] std::size_t messages_per_round() const override { return 1; }
  [[nodiscard]] std::span<Message> sources() override {
    return leads() ? data_.messages() : std::span<Message>();
  }

  void check_last_round(std::uint64_t batch) override {
    if (!leads()) data_.messages().front().check_body(batch);
  }

  void run(Endpoint& endpoint, std::uint64_t rounds) override {
    delays_.clear();
    for (std::uint64_t round = 0; round < rounds; ++round) {
      ++serial_;
      leads() ? lead(endpoint) : follow(endpoint);
    }
    endpoint.wait();
    std::ranges::sort(delays_);
  }

  [[nodiscard]] std::optional<Delays> delays() const override {
    if (delays_.empty()) return std::nullopt;
    const std::size_t count = delays_.size();
    return Delays{count, delays_[count / 2], delays_[count * 9 / 10], delays_.back()};
  }

 private:
  using Time = std::chrono::steady_clock::time_point;

  // Both sides dial after a reset. This lets the dial that lost end before the next reset.
  static constexpr std::chrono::milliseconds kRest{2};

  [[nodiscard]] bool leads() const { return role_ == Role::kLeader; }
  // The first round, which is never timed, makes the link.
  [[nodiscard]] bool cuts() const { return serial_ > 1; }

  void lead(Endpoint& endpoint) {
    Message& message = data_.messages().front();
    Message& answer = answer_.messages().front();
    message.stamp(serial_);
    endpoint.receive(answer, 0);

    const Time start = Time::clock::now();
    if (cuts()) endpoint.cut_link();
    endpoint.send(message, 0);
    endpoint.wait();
    check_reconnected(endpoint);

    Time arrival;
    std::memcpy(&arrival, answer.bytes.data(), sizeof arrival);
    delays_.emplace_back(arrival - start);
    for (const Time end = Time::clock::now() + kRest; Time::clock::now() < end;) endpoint.poll();
  }

  void follow(Endpoint& endpoint) {
    Message& message = data_.messages().front();
    Message& answer = answer_.messages().front();
    endpoint.receive(message, 0);
    endpoint.wait();
    const Time arrival = Time::clock::now();
    message.check_stamp(serial_);
    check_reconnected(endpoint);

    std::memcpy(answer.bytes.data(), &arrival, sizeof arrival);
    endpoint.send(answer, 0);
  }

  void check_reconnected(Endpoint& endpoint) {
    const std::uint64_t before = std::exchange(reconnects_, endpoint.reconnects());
    if (cuts() && reconnects_ == before) throw std::runtime_error("a message arrived with no reconnect");
  }

  Role role_;
  MessagePool data_;
  MessagePool answer_;
  std::uint64_t serial_ = 0;
  std::uint64_t reconnects_ = 0;
  std::vector<Seconds> delays_;
};

}  // namespace

std::unique_ptr<Workload> make_reset_workload(Role role, std::size_t size) {
  return std::make_unique<Reset>(role, size);
}

}  // namespace tether::bench
