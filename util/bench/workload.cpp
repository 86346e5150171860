// Defines three tests: a ping-pong, a stream of windows, and a stream into many posted receives.
#include "util/bench/workload.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "util/bench/reset.hpp"

namespace tether::bench {
namespace {

constexpr std::size_t kWindow = 64;
constexpr std::uint64_t kDataTag = 0;
constexpr std::uint64_t kAnswerTag = std::uint64_t{1} << 31;

class PingPong final : public Workload {
 public:
  PingPong(Role role, std::size_t size) : role_(role), out_(1, size), in_(1, size) {}

  [[nodiscard]] std::size_t messages_per_round() const override { return 2; }
  [[nodiscard]] std::span<Message> sources() override { return out_.messages(); }
  void check_last_round(std::uint64_t batch) override { in_.messages().front().check_body(batch); }

  void run(Endpoint& endpoint, std::uint64_t rounds) override {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      ++serial_;
      if (role_ == Role::kLeader) send(endpoint);
      receive(endpoint);
      if (role_ == Role::kFollower) send(endpoint);
    }
    endpoint.wait();
  }

 private:
  void send(Endpoint& endpoint) {
    Message& message = out_.messages().front();
    message.stamp(serial_);
    endpoint.send(message, kDataTag);
  }

  void receive(Endpoint& endpoint) {
    Message& message = in_.messages().front();
    endpoint.receive(message, kDataTag);
    endpoint.wait();
    message.check_stamp(serial_);
  }

  Role role_;
  MessagePool out_;
  MessagePool in_;
  std::uint64_t serial_ = 0;
};

// Draws the receives that each window is aimed at. Both sides draw the same ones. No fixed order would do:
// a matched receive is posted again at the back, so after one pass every message would match the oldest.
class Targets {
 public:
  explicit Targets(std::size_t posted) : tags_(posted) { std::iota(tags_.begin(), tags_.end(), 0); }

  [[nodiscard]] std::size_t window() const { return std::min(kWindow, tags_.size()); }
  [[nodiscard]] std::span<const std::uint32_t> current() const { return std::span(tags_).first(window()); }

  // The first steps of a Fisher-Yates shuffle, so no tag comes twice in a window.
  std::span<const std::uint32_t> draw() {
    for (std::size_t i = 0; i < window(); ++i) std::swap(tags_[i], tags_[i + random_() % (tags_.size() - i)]);
    return current();
  }

 private:
  std::vector<std::uint32_t> tags_;
  std::minstd_rand random_;
};

// One side of a test in which the leader sends a window and the follower answers with an empty message.
class Windowed : public Workload {
 public:
  Windowed(Role role, std::size_t size, std::size_t window, std::size_t receives)
      : role_(role), window_(window), pool_(role == Role::kLeader ? window : receives, size), answer_(1, 0) {}

  [[nodiscard]] std::size_t messages_per_round() const final { return window_; }
  [[nodiscard]] std::span<Message> sources() final { return leads() ? messages() : std::span<Message>(); }

  void run(Endpoint& endpoint, std::uint64_t rounds) final {
    Message& answer = answer_.messages().front();
    for (std::uint64_t round = 0; round < rounds; ++round) {
      if (leads()) {
        send_window(endpoint);
        endpoint.receive(answer, kAnswerTag);
        endpoint.wait();
      } else {
        receive_window(endpoint);
        endpoint.send(answer, kAnswerTag);
      }
    }
  }

 protected:
  virtual void send_window(Endpoint& endpoint) = 0;
  virtual void receive_window(Endpoint& endpoint) = 0;

  [[nodiscard]] bool leads() const { return role_ == Role::kLeader; }
  [[nodiscard]] std::span<Message> messages() { return pool_.messages(); }
  std::uint64_t next_serial() { return ++serial_; }

 private:
  Role role_;
  std::size_t window_;
  MessagePool pool_;
  MessagePool answer_;
  std::uint64_t serial_ = 0;
};

class Stream final : public Windowed {
 public:
  Stream(Role role, std::size_t size) : Windowed(role, size, kWindow, kWindow) {}

  void check_last_round(std::uint64_t batch) override {
    if (leads()) return;
    for (const Message& message : messages()) message.check_body(batch);
  }

 private:
  void send_window(Endpoint& endpoint) override {
    for (Message& message : messages()) {
      message.stamp(next_serial());
      endpoint.send(message, kDataTag);
    }
  }

  void receive_window(Endpoint& endpoint) override {
    for (Message& message : messages()) endpoint.receive(message, kDataTag);
    endpoint.wait();
    for (const Message& message : messages()) message.check_stamp(next_serial());
  }
};

// Receive number N has tag N, and is posted again as soon as it has matched.
class Match final : public Windowed {
 public:
  Match(Role role, std::size_t size, std::size_t posted)
      : Windowed(role, size, std::min(kWindow, posted), posted), targets_(posted) {}

  void start(Endpoint& endpoint) override {
    if (leads()) return;
    for (std::size_t tag = 0; tag < messages().size(); ++tag) endpoint.offer(messages()[tag], tag, kIgnore);
  }

  void check_last_round(std::uint64_t batch) override {
    if (leads()) return;
    for (const std::uint32_t tag : targets_.current()) messages()[tag].check_body(batch);
  }

 private:
  // Open MPI marks a synchronous send in the bit above the user's tag, and every receive ignores that bit.
  static constexpr std::uint64_t kIgnore = std::uint64_t{1} << 32;

  void send_window(Endpoint& endpoint) override {
    auto message = messages().begin();
    for (const std::uint32_t tag : targets_.draw()) {
      message->stamp(next_serial());
      endpoint.send(*message++, tag);
    }
  }

  void receive_window(Endpoint& endpoint) override {
    const auto tags = targets_.draw();
    endpoint.expect(tags.size());
    endpoint.wait();
    for (const std::uint32_t tag : tags) {
      messages()[tag].check_stamp(next_serial());
      endpoint.offer(messages()[tag], tag, kIgnore);
    }
  }

  Targets targets_;
};

}  // namespace

std::unique_ptr<Workload> Workload::make(Test test, Role role, std::size_t size, std::size_t posted) {
  if (test == Test::kLatency) return std::make_unique<PingPong>(role, size);
  if (test == Test::kStream) return std::make_unique<Stream>(role, size);
  if (test == Test::kReset) return make_reset_workload(role, size);
  return std::make_unique<Match>(role, size, posted);
}

}  // namespace tether::bench
