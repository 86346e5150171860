// Defines the crowd test: more ranks than CPUs, and in each round a message from each to every other.
#include <sched.h>

#include "util/bench/connected.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

// A rank with nothing to do gives up its CPU, as that of an oversubscribed MPI job does.
class Crowd final : public Connected {
 public:
  Crowd(const Case& subject, const Team& team)
      : Connected(subject, team),
        out_(allocate(subject.ranks - 1, subject.size)),
        in_(allocate(subject.ranks - 1, subject.size)) {
    endpoint().when_full(sched_yield);
  }

  [[nodiscard]] std::size_t messages_per_round() const override { return subject().ranks * out_.size(); }

  void prepare(std::uint64_t batch) override {
    for (const Message& message : out_) message.fill_body(batch);
  }

  void run(std::uint64_t rounds) override {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      ++serial_;
      for (std::size_t i = 0; i < in_.size(); ++i) endpoint().receive(other(i), in_[i], 0);
      for (std::size_t i = 0; i < out_.size(); ++i) {
        out_[i].stamp(serial_);
        endpoint().send(other(i), out_[i], 0);
      }
      while (!endpoint().settled()) {
        if (!endpoint().poll()) sched_yield();
      }
      for (const Message& message : in_) message.check_stamp(serial_);
    }
  }

  void verify(std::uint64_t batch) override {
    for (const Message& message : in_) message.check_body(batch);
  }

 private:
  // Each rank starts with the one after it, so that they do not all turn to the same one.
  [[nodiscard]] fi_addr_t other(std::size_t index) const {
    return peer((team().rank + 1 + index) % subject().ranks);
  }

  std::span<Message> out_;
  std::span<Message> in_;
  std::uint64_t serial_ = 0;
};

}  // namespace

std::unique_ptr<Workload> make_crowd(const Case& subject, const Team& team) {
  return std::make_unique<Crowd>(subject, team);
}

}  // namespace tether::bench
