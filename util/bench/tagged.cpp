// Defines four tests: a ping-pong, an exchange, a stream of windows, and a stream into many posted receives.
#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "util/bench/connected.hpp"
#include "util/bench/ping_pong.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

constexpr std::size_t kWindow = 64;
constexpr std::uint64_t kDataTag = 0;
constexpr std::uint64_t kAnswerTag = std::uint64_t{1} << 31;

class TaggedCarrier : public Connected {
 protected:
  using Connected::Connected;

  void send(Message& message) { endpoint().send(partner(), message, kDataTag); }

  void receive(Message& message) {
    endpoint().receive(partner(), message, kDataTag);
    endpoint().wait();
  }
};

// As with the halo of a grid, each side posts its receive, sends, and waits for both.
class Exchange final : public Connected {
 public:
  Exchange(const Case& subject, const Team& team)
      : Connected(subject, team), out_(allocate_one(subject.size)), in_(allocate_one(subject.size)) {}

  void prepare(std::uint64_t batch) override { out_.fill_body(batch); }

  void run(std::uint64_t rounds) override {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      endpoint().receive(partner(), in_, kDataTag);
      out_.stamp(++serial_);
      if (subject().fresh) out_.paint_body(serial_);
      endpoint().send(partner(), out_, kDataTag);
      endpoint().wait();
      in_.check_stamp(serial_);
      if (subject().fresh) in_.check_paint(serial_);
    }
  }

  void verify(std::uint64_t batch) override {
    if (!subject().fresh) in_.check_body(batch);
  }

 private:
  Message& out_;
  Message& in_;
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
class Windowed : public Connected {
 public:
  Windowed(const Case& subject, const Team& team, std::size_t window, std::size_t receives)
      : Connected(subject, team),
        window_(window),
        messages_(allocate(leads() ? window : receives, subject.size)),
        answer_(allocate_one(0)) {}

  [[nodiscard]] std::size_t messages_per_round() const final { return window_; }

  void prepare(std::uint64_t batch) final {
    if (!leads()) return;
    for (const Message& message : messages_) message.fill_body(batch);
  }

  void run(std::uint64_t rounds) final {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      if (leads()) {
        send_window();
        endpoint().receive(partner(), answer_, kAnswerTag);
        endpoint().wait();
      } else {
        receive_window();
        endpoint().send(partner(), answer_, kAnswerTag);
      }
    }
  }

 protected:
  virtual void send_window() = 0;
  virtual void receive_window() = 0;

  [[nodiscard]] std::span<Message> messages() { return messages_; }
  std::uint64_t next_serial() { return ++serial_; }

 private:
  std::size_t window_;
  std::span<Message> messages_;
  Message& answer_;
  std::uint64_t serial_ = 0;
};

class Stream final : public Windowed {
 public:
  Stream(const Case& subject, const Team& team) : Windowed(subject, team, kWindow, kWindow) {}

  void verify(std::uint64_t batch) override {
    if (leads()) return;
    for (const Message& message : messages()) message.check_body(batch);
  }

 private:
  void send_window() override {
    for (Message& message : messages()) {
      message.stamp(next_serial());
      endpoint().send(partner(), message, kDataTag);
    }
  }

  void receive_window() override {
    for (Message& message : messages()) endpoint().receive(partner(), message, kDataTag);
    endpoint().wait();
    for (const Message& message : messages()) message.check_stamp(next_serial());
  }
};

// Receive number N has tag N, and is posted again as soon as it has matched.
class Match final : public Windowed {
 public:
  Match(const Case& subject, const Team& team)
      : Windowed(subject, team, std::min(kWindow, subject.posted), subject.posted), targets_(subject.posted) {
    if (leads()) return;
    for (std::size_t tag = 0; tag < messages().size(); ++tag) offer(tag);
  }

  void verify(std::uint64_t batch) override {
    if (leads()) return;
    for (const std::uint32_t tag : targets_.current()) messages()[tag].check_body(batch);
  }

 private:
  void offer(std::size_t tag) { endpoint().offer(partner(), messages()[tag], tag, kMpiIgnore); }

  void send_window() override {
    auto message = messages().begin();
    for (const std::uint32_t tag : targets_.draw()) {
      message->stamp(next_serial());
      endpoint().send(partner(), *message++, tag);
    }
  }

  void receive_window() override {
    const auto tags = targets_.draw();
    endpoint().expect(tags.size());
    endpoint().wait();
    for (const std::uint32_t tag : tags) {
      messages()[tag].check_stamp(next_serial());
      offer(tag);
    }
  }

  Targets targets_;
};

}  // namespace

std::unique_ptr<Workload> make_latency(const Case& subject, const Team& team) {
  return std::make_unique<PingPong<TaggedCarrier>>(subject, team);
}

std::unique_ptr<Workload> make_exchange(const Case& subject, const Team& team) {
  return std::make_unique<Exchange>(subject, team);
}

std::unique_ptr<Workload> make_stream(const Case& subject, const Team& team) {
  return std::make_unique<Stream>(subject, team);
}

std::unique_ptr<Workload> make_match(const Case& subject, const Team& team) {
  return std::make_unique<Match>(subject, team);
}

}  // namespace tether::bench
