// The traffic of each test, as seen from either of the two processes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "util/bench/endpoint.hpp"
#include "util/bench/messages.hpp"
#include "util/bench/options.hpp"

namespace tether::bench {

// The leader sends first and holds the clock.
enum class Role { kLeader, kFollower };

// The times from each reset of a batch to the next delivered message.
struct Delays {
  std::size_t count;
  Seconds median;
  Seconds ninth_decile;
  Seconds slowest;
};

// Owns the buffers, so it must outlive the endpoint that it is run on.
class Workload {
 public:
  static std::unique_ptr<Workload> make(Test test, Role role, std::size_t size, std::size_t posted);

  virtual ~Workload() = default;

  // What the time of a round is divided by.
  [[nodiscard]] virtual std::size_t messages_per_round() const = 0;

  // Called once, before any round.
  virtual void start(Endpoint& /*endpoint*/) {}

  // The timed part. Both sides run the same number of rounds, and leave no send pending.
  virtual void run(Endpoint& endpoint, std::uint64_t rounds) = 0;

  // The buffers that `run` sends from.
  [[nodiscard]] virtual std::span<Message> sources() = 0;

  // Checks every byte that the last round received.
  virtual void check_last_round(std::uint64_t batch) = 0;

  // For a test that times a part of each round: what the leader saw in the last `run`.
  [[nodiscard]] virtual std::optional<Delays> delays() const { return std::nullopt; }
};

}  // namespace tether::bench
