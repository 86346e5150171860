// What one row of the results measures.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace tether::bench {

using Seconds = std::chrono::duration<double>;

enum class Test {
  kLatency,
  kStream,
  kMatch,
  kReset,
  kBusy,
  kCrowd,
  kSolo,
  kWrite,
  kRead,
  kAtomic,
  kGetinfo,
  kConnections,
  kThreads,
  kPassive,
  kExchange
};

struct TestTraits {
  const char* name;
  const char* summary;
  unsigned ranks;  // Processes in a run, unless an option says otherwise.
  bool two_hosts;  // Whether they can be on different hosts.
};

// In the order of `Test`.
inline constexpr auto kTests = std::to_array<TestTraits>({
    {"latency", "one way, half of a round trip", 2, true},
    {"stream", "windows of 64 messages", 2, true},
    {"match", "windows of messages to receives drawn at random", 2, true},
    {"reset", "from the reset of the link to the next delivered message", 2, false},
    {"busy", "one way, from a sender that computes instead of polling", 2, false},
    {"crowd", "every rank sends to every other, on two CPUs", 16, false},
    {"solo", "between two endpoints of one process", 1, false},
    {"write", "one RMA write at a time, until it is delivered", 2, true},
    {"read", "one RMA read at a time", 2, true},
    {"atomic", "fetch-and-add on every 64-bit word of a buffer", 2, true},
    {"getinfo", "one call of fi_getinfo, after the first", 1, false},
    {"connections", "one way, on one of the connections that share a completion queue", 2, false},
    {"threads", "between two endpoints of each thread, all in one domain", 1, false},
    {"passive", "one fetch-and-add at a time, on a target that computes", 2, false},
    {"exchange", "both sides send at once", 2, true},
});

constexpr const TestTraits& traits(Test test) { return kTests.at(static_cast<std::size_t>(test)); }

// What an endpoint carries besides the traffic that is timed.
struct Load {
  enum class Kind {
    kNone,
    kIdle,
    kTcp,
    kPosted,
    kUnexpected,
    kConnections,
    kThreads,
    kThreadSafe,
    kPollsAnother
  };
  static constexpr auto kNames =
      std::to_array<std::string_view>({"none", "idle", "tcp", "posted", "unexpected", "connections",
                                       "threads", "thread-safe", "polls-another"});

  Kind kind = Kind::kNone;
  std::size_t count = 0;

  // As the command line spells it.
  [[nodiscard]] std::string text() const {
    const std::string name(kNames.at(static_cast<std::size_t>(kind)));
    return count == 0 ? name : name + "=" + std::to_string(count);
  }
};

struct Case {
  Test test = Test::kLatency;
  std::string provider;  // Or the name of one of the machine's limits.
  std::string plugin;    // A folder; if empty, FI_PROVIDER_PATH stays as it is.
  std::size_t size = 0;
  std::size_t offset = 0;  // Of every buffer, from the start of a cache line.
  bool fresh = false;      // Each message is written and read in full while the clock runs.
  std::size_t posted = 0;  // Receives that the match test keeps waiting.
  Load load;
  unsigned ranks = 0;
};

// The times that the messages of a batch took, one by one.
struct Delays {
  // Of at least one.
  static Delays of(std::vector<Seconds> times) {
    std::ranges::sort(times);
    const std::size_t count = times.size();
    return {count,
            times[count / 2],
            std::reduce(times.begin(), times.end()) / count,
            times[count * 9 / 10],
            times[count * 99 / 100],
            times.back()};
  }

  std::size_t count;
  Seconds median;
  Seconds mean;
  Seconds ninth_decile;
  Seconds last_percentile;
  Seconds slowest;
  Seconds slowest_first = {};  // Of a passive target's first accesses, which the others leave out.
};

// What one run of a case gives.
struct Sample {
  Seconds per_message;  // In a test that has delays, their median.
  Delays delays;
  std::array<char, 64> provider;  // The exact name, as libfabric gave it.
  std::array<char, 32> variant;   // The fastest, where several were tried.
};

struct Row {
  Case subject;
  std::vector<Sample> samples;  // One for each run, in order.
};

}  // namespace tether::bench
