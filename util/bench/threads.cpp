// Defines the threads test: the threads of one domain each send between two endpoints of their own.
#include <future>

#include "util/bench/endpoint.hpp"
#include "util/bench/workloads.hpp"

namespace tether::bench {
namespace {

// What one thread uses, on cache lines that no other thread writes.
class alignas(128) EndpointPair {
 public:
  EndpointPair(const Needs& needs, const Endpoint& in_domain, Message& out, Message& in)
      : out_(out),
        in_(in),
        sender_(needs, &in_domain),
        receiver_(needs, &in_domain),
        to_(sender_.add_peer(receiver_.address())),
        from_(receiver_.add_peer(sender_.address())) {
    sender_.when_full([this] { receiver_.poll(); });
  }

  void prepare(std::uint64_t batch) const { out_.fill_body(batch); }
  void verify(std::uint64_t batch) const { in_.check_body(batch); }

  void run(std::uint64_t rounds) {
    for (std::uint64_t round = 0; round < rounds; ++round) {
      out_.stamp(++serial_);
      receiver_.receive(from_, in_, 0);
      sender_.send(to_, out_, 0);
      while (!receiver_.settled() || !sender_.settled()) {
        if (!receiver_.poll()) sender_.poll();
      }
      in_.check_stamp(serial_);
    }
  }

 private:
  Message& out_;
  Message& in_;
  Endpoint sender_;
  Endpoint receiver_;
  fi_addr_t to_;
  fi_addr_t from_;
  std::uint64_t serial_ = 0;
};

// A batch lasts until its slowest thread is done, so threads that do not disturb each other give the figure
// of one.
class Threads final : public Workload {
 public:
  Threads(const Case& subject, const Team& team)
      : Workload(subject, team),
        needs_{.provider = subject.provider, .ip = team.ip, .threading = FI_THREAD_SAFE},
        domain_(needs_) {
    for (std::size_t i = 0; i < subject.load.count; ++i)
      pairs_.emplace_back(needs_, domain_, allocate_one(subject.size), allocate_one(subject.size));
  }

  [[nodiscard]] std::string provider() const override { return domain_.provider(); }

  void prepare(std::uint64_t batch) override {
    for (const EndpointPair& pair : pairs_) pair.prepare(batch);
  }
  void verify(std::uint64_t batch) override {
    for (const EndpointPair& pair : pairs_) pair.verify(batch);
  }

  void run(std::uint64_t rounds) override {
    std::vector<std::future<void>> threads;
    threads.reserve(pairs_.size());
    // The first comes last, since a new thread starts on the CPU that it takes.
    for (std::size_t i = pairs_.size(); i-- > 0;) {
      threads.push_back(std::async(std::launch::async, [this, i, rounds] {
        team().pin_thread(i);
        pairs_[i].run(rounds);
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
  }

 private:
  Needs needs_;
  Endpoint domain_;  // It only holds the domain open.
  std::deque<EndpointPair> pairs_;
};

}  // namespace

std::unique_ptr<Workload> make_threads(const Case& subject, const Team& team) {
  return std::make_unique<Threads>(subject, team);
}

}  // namespace tether::bench
