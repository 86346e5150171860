// The latency test. Providers and the machine's limits run this one loop.
#pragma once

#include "util/bench/workload.hpp"

namespace tether::bench {

// `Carrier` is a workload with `send(message)`, and a `receive(message)` that returns when it has arrived.
// A message that was sent stays as it is until the answer has come.
template <typename Carrier>
class PingPong final : public Carrier {
 public:
  PingPong(const Case& subject, const Team& team)
      : Carrier(subject, team),
        out_(this->allocate_one(subject.size)),
        in_(this->allocate_one(subject.size)),
        fresh_(subject.fresh) {}

  [[nodiscard]] std::size_t messages_per_round() const override { return 2; }
  void prepare(std::uint64_t batch) override { out_.fill_body(batch); }

  void run(std::uint64_t rounds) override {
    const bool first = this->leads();
    for (std::uint64_t round = 0; round < rounds; ++round) {
      ++serial_;
      if (first) give();
      take();
      if (!first) give();
    }
  }

  void verify(std::uint64_t batch) override {
    if (!fresh_) in_.check_body(batch);
  }

 private:
  void give() {
    out_.stamp(serial_);
    if (fresh_) out_.paint_body(serial_);
    this->send(out_);
  }

  void take() {
    this->receive(in_);
    in_.check_stamp(serial_);
    if (fresh_) in_.check_paint(serial_);
  }

  Message& out_;
  Message& in_;
  bool fresh_;
  std::uint64_t serial_ = 0;
};

}  // namespace tether::bench
