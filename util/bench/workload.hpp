// The traffic of a test, as seen from one of its processes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "util/bench/case.hpp"
#include "util/bench/messages.hpp"
#include "util/bench/team.hpp"

namespace tether::bench {

// Every rank takes the same steps: `prepare`, `run` and `verify` for each batch of rounds.
class Workload {
 public:
  // Returns once the ranks can reach each other.
  static std::unique_ptr<Workload> make(const Case& subject, const Team& team);

  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  [[nodiscard]] virtual std::string provider() const { return subject_.provider; }

  // What the time of a round is divided by.
  [[nodiscard]] virtual std::size_t messages_per_round() const { return 1; }

  // Fills the buffers that `run` sends from.
  virtual void prepare(std::uint64_t batch) = 0;

  // The timed part.
  virtual void run(std::uint64_t rounds) = 0;

  // Checks every byte that the last round received.
  virtual void verify(std::uint64_t batch) = 0;

  // Waits for what `run` has left pending. It is timed too.
  virtual void flush() {}

  // Makes progress between batches.
  virtual void poll() {}

  // For a workload with several ways to run, of which the fastest counts. `select` returns the way's name.
  [[nodiscard]] virtual std::size_t variants() const { return 1; }
  virtual std::string select(std::size_t /*variant*/) { return {}; }

  // For a test that times a part of each round: what the leader saw in the last `run`.
  [[nodiscard]] virtual std::optional<Delays> delays() const { return std::nullopt; }

 protected:
  Workload(const Case& subject, const Team& team) : subject_(subject), team_(team) {}

  [[nodiscard]] const Case& subject() const { return subject_; }
  [[nodiscard]] const Team& team() const { return team_; }
  [[nodiscard]] bool leads() const { return team_.leads(); }

  // The buffers belong to this base, so they outlive any endpoint that may still touch them.
  std::span<Message> allocate(std::size_t count, std::size_t size) {
    return pools_.emplace_back(count, size, subject_.offset).messages();
  }
  Message& allocate_one(std::size_t size) { return allocate(1, size).front(); }

 private:
  const Case& subject_;
  const Team& team_;
  std::deque<MessagePool> pools_;
};

}  // namespace tether::bench
