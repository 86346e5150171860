// Defines the tests that time one message's delivery: after a reset, and from a sender that does not poll.
#include <cstring>
#include <stdexcept>
#include <utility>
#include <vector>

#include "util/bench/connected.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

// The leader sends, and the follower answers with the time of arrival, from the host's one clock.
class Delivery : public Connected {
 public:
  Delivery(const Case& subject, const Team& team)
      : Connected(subject, team), data_(allocate_one(subject.size)), answer_(allocate_one(sizeof(Time))) {}

  void prepare(std::uint64_t batch) final {
    if (leads()) data_.fill_body(batch);
  }

  void run(std::uint64_t rounds) final {
    delays_.clear();
    for (std::uint64_t round = 0; round < rounds; ++round) {
      ++serial_;
      leads() ? lead() : follow();
    }
  }

  void verify(std::uint64_t batch) final {
    if (!leads()) data_.check_body(batch);
  }

  [[nodiscard]] std::optional<Delays> delays() const final {
    return delays_.empty() ? std::nullopt : std::optional(Delays::of(delays_));
  }

 protected:
  using Time = std::chrono::steady_clock::time_point;

  virtual void before_send() {}
  virtual void after_send() {}
  virtual void after_delivery() {}  // On both sides.

  // The first round, which is never timed, makes the link.
  [[nodiscard]] bool linked() const { return serial_ > 1; }

  static void repeat_for(std::chrono::nanoseconds time, auto step) {
    for (const Time end = Time::clock::now() + time; Time::clock::now() < end;) step();
  }

 private:
  void lead() {
    data_.stamp(serial_);
    endpoint().receive(partner(), answer_, 0);

    const Time start = Time::clock::now();
    before_send();
    endpoint().send(partner(), data_, 0);
    after_send();
    endpoint().wait();

    Time arrival;
    std::memcpy(&arrival, answer_.bytes.data(), sizeof arrival);
    delays_.emplace_back(arrival - start);
    after_delivery();
  }

  void follow() {
    endpoint().receive(partner(), data_, 0);
    endpoint().wait();
    const Time arrival = Time::clock::now();
    data_.check_stamp(serial_);
    after_delivery();

    std::memcpy(answer_.bytes.data(), &arrival, sizeof arrival);
    endpoint().send(partner(), answer_, 0);
  }

  Message& data_;
  Message& answer_;
  std::uint64_t serial_ = 0;
  std::vector<Seconds> delays_;
};

class Reset final : public Delivery {
 public:
  using Delivery::Delivery;

 private:
  // Both sides dial after a reset. This lets the dial that lost end before the next reset.
  static constexpr std::chrono::milliseconds kRest{2};

  void before_send() override {
    if (linked()) endpoint().cut_link(partner());
  }

  void after_delivery() override {
    const std::uint64_t before = std::exchange(reconnects_, endpoint().reconnects());
    if (linked() && reconnects_ == before) throw std::runtime_error("a message arrived with no reconnect");
    if (leads()) repeat_for(kRest, [this] { poll(); });
  }

  std::uint64_t reconnects_ = 0;
};

class Busy final : public Delivery {
 public:
  using Delivery::Delivery;

 private:
  // Longer than any copy of the message takes, so a provider that waits for the sender shows it.
  void after_send() override {
    repeat_for(std::chrono::milliseconds(1) + std::chrono::nanoseconds(subject().size), [] {});
  }
};

}  // namespace

std::unique_ptr<Workload> make_reset(const Case& subject, const Team& team) {
  return std::make_unique<Reset>(subject, team);
}

std::unique_ptr<Workload> make_busy(const Case& subject, const Team& team) {
  return std::make_unique<Busy>(subject, team);
}

}  // namespace tether::bench
