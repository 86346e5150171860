// The links and bulk settings that tests run under, and the statistics that prove which one ran.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "check.hpp"

namespace tether::test {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

// By default, a size that is eager on every link, one that is streamed on each link that streams, and one
// that is a rendezvous on every link.
constexpr size_t kSmall = 100;
constexpr size_t kMiddling = 80'001;
constexpr size_t kLarge = 270'001;

struct Link {
  bool operator==(const Link& other) const { return std::string_view(name) == other.name; }

  const char* name;
  size_t eager_max;  // The default.
  bool can_read;
  size_t largest_streamed;
};

constexpr Link kShm{"shm", 8 * kKiB, true, 256 * kKiB};
constexpr Link kTcp{"tcp", 64 * kKiB, false, 96 * kKiB};
constexpr Link kVerbs{"verbs", 4 * kKiB, true, 32 * kKiB};

// What "each link" means: those that TETHER_TEST_LINKS lists, or else shm and tcp.
std::vector<Link> tested_links();
bool is_tested(const Link& link);

// For a test that is about this link alone. Only the test's own thread may call it.
void skip_unless_tested(const Link& link);

// Null leaves a variable unset.
struct Configuration {
  Link link;
  const char* bulk = nullptr;
  const char* alignment = nullptr;
  const char* faults = nullptr;
};

// The sum of any number of statistics lines.
struct Statistics {
  std::string links;  // The link of each line, separated by commas.
  uint64_t peers = 0;
  uint64_t frames = 0;
  uint64_t bytes = 0;
  uint64_t eager = 0;
  uint64_t rendezvous = 0;
  uint64_t reads = 0;
  uint64_t bounce_reads = 0;
  uint64_t retransmits = 0;
  uint64_t reconnects = 0;
  uint64_t pulls = 0;
  uint64_t replayed = 0;
  uint64_t mismatches = 0;
  uint64_t streamed = 0;
  uint64_t rests = 0;
  // Only the line for verbs has the rest.
  uint64_t work_requests = 0;
  uint64_t signalled = 0;
  uint64_t registrations = 0;
  uint64_t ring_writes = 0;
  uint64_t pinned = 0;
  uint64_t by_tcp = 0;
  uint64_t by_datagram = 0;
  uint64_t by_cm = 0;
  uint64_t direct = 0;
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  uint64_t commands = 0;
};

// Parses what an endpoint printed as it closed, and passes any other line on to stderr. The lines of its
// rails are dropped.
Statistics record_statistics(const std::string& output);

// A test body opens and closes its own endpoints.
using Body = void (*)();

// Runs `body`, and fails unless its endpoints report data on the configured link and on no other.
void run_in(const Configuration& configuration, Body body);

// The configuration of the body that is running.
const Configuration& configuration();

// Whether a test's receives cut the aligned body of a rendezvous at unaligned places.
enum class Cuts { kNone, kUnaligned };

// Checks that a receiver of many rendezvous took the path that the running configuration forces, and met its
// faults.
void check_path(const Statistics& receiver, Cuts cuts, Where where = Where::current());

// Each link, with default settings.
void on_each_link(Body body);

// Each link that crosses a network, and so resumes after a break. The test is skipped if there is none.
void on_each_network_link(Body body);

// Each link that has one-sided reads, likewise.
void on_each_reading_link(const char* bulk, Body body);

// Each link, with each value of FI_TETHER_BULK.
void in_each_bulk_mode(Body body);

// Each link, with GETs at alignments 4 and 64, under each kind of fault.
void under_each_fault(Body body);

// All of the above. Starting a process that loads libfabric takes a third of a second, which is why these
// are loops inside a test and not Criterion's parameterized tests.
void in_each_configuration(Body body);

}  // namespace tether::test
