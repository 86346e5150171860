// Defines the test of a passive target: fetch-and-adds on a process that computes instead of polling.
#include <vector>

#include "util/bench/connected.hpp"
#include "util/bench/shared.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

// In each round the follower polls for a while, and then computes until the leader has made its accesses.
class Passive final : public Connected {
 public:
  Passive(const Case& subject, const Team& team)
      : Connected(subject, team, FI_ATOMIC),
        word_(allocate_one(sizeof(std::uint64_t))),
        remote_(team.gather(leads() ? RemoteBuffer{} : endpoint().expose(word_.bytes)).back()),
        steps_(team) {
    if (subject.load.kind == Load::Kind::kPollsAnother)
      another_.emplace(needs_of(subject, team, FI_ATOMIC), &endpoint());
  }

  void prepare(std::uint64_t /*batch*/) override {}
  void verify(std::uint64_t /*batch*/) override {}  // Each access checks the sum.

  void run(std::uint64_t rounds) override {
    later_.clear();
    slowest_first_ = {};
    for (std::uint64_t round = 0; round < rounds; ++round) leads() ? lead() : follow();
  }

  // Where the first access has outlasted each round's computing, it stands for all.
  [[nodiscard]] std::optional<Delays> delays() const override {
    Delays delays = Delays::of(later_.empty() ? std::vector{slowest_first_} : later_);
    delays.slowest_first = slowest_first_;
    return delays;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::size_t kLaterAccesses = 500;
  static constexpr std::chrono::milliseconds kLongestComputing{300};
  // It varies from round to round, so that the computing begins at any point of a provider's own rhythm.
  [[nodiscard]] Clock::duration polling_time() const {
    return std::chrono::milliseconds(70 + step_ * 7 % 23);
  }

  // The follower's count is odd while it computes, and the leader's catches up when it is done.
  [[nodiscard]] bool other_has_reached(std::uint64_t step) const {
    return steps_.in().front().await(0) >= step;
  }
  void take_step() { steps_.out().front().raise_to(++step_); }

  void lead() {
    add();  // It makes the link, if there is none.
    take_step();
    while (!other_has_reached(step_)) poll();
    slowest_first_ = std::max(slowest_first_, add());
    for (std::size_t i = 0; i < kLaterAccesses && !other_has_reached(step_ + 1); ++i) later_.push_back(add());
    take_step();
  }

  void follow() {
    for (const auto end = Clock::now() + polling_time(); !other_has_reached(step_ + 1) || Clock::now() < end;)
      poll();
    take_step();
    for (const auto end = Clock::now() + kLongestComputing;
         !other_has_reached(step_ + 1) && Clock::now() < end;) {
      if (another_) another_->poll();
    }
    take_step();
    while (!other_has_reached(step_)) poll();
  }

  Seconds add() {
    static constexpr std::uint64_t kOne = 1;
    const auto start = Clock::now();
    endpoint().fetch_add(partner(), {&kOne, 1}, word_, remote_);
    endpoint().wait();
    const Seconds taken = Clock::now() - start;
    word_.check_stamp(accesses_++);
    return taken;
  }

  Message& word_;
  RemoteBuffer remote_;
  Lanes<Counter> steps_;
  std::optional<Endpoint> another_;
  std::uint64_t step_ = 0;
  std::uint64_t accesses_ = 0;
  std::vector<Seconds> later_;
  Seconds slowest_first_{};
};

}  // namespace

std::unique_ptr<Workload> make_passive(const Case& subject, const Team& team) {
  return std::make_unique<Passive>(subject, team);
}

}  // namespace tether::bench
