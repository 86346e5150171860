// What every file of these tests includes: the guest's network, and the statistics of verbs.
#pragma once

#include "test/api/harness/extension.hpp"
#include "test/api/harness/host.hpp"
#include "test/api/harness/suite.hpp"

// Declares a suite that is skipped outside the guest, and starts with FI_TETHER_LINKS=verbs.
#define GUEST_SUITE(name)                                                              \
  TestSuite(name, .init = tether::test::set_up_guest, .fini = tether::test::tear_down, \
            .timeout = tether::test::kTimeLimit)

namespace tether::test {

// The shortest buffer that is registered at its first use, in whole pages.
constexpr size_t kRegisteredAtOnce = kMiB + 4 * kKiB;

void set_up_guest();

// These last until the test ends. TCP stays on loopback throughout.

// For a shell command that changes an added device, the MTU of d0, or its addresses within 10.77.0.1
// and 10.79.0.0/16.
void change_network(const std::string& command);

void set_interface(const char* name, const char* state);

// Adds rxe1 on the interface d1, in a subnet of its own.
void add_second_device();

// Adds rxe1 and rxe2 at the ends of a veth pair, d1 and d2. Within one device, packets pass no filter.
void add_wired_devices();

// Counts the arriving packets that `match` selects, in nft's terms, and gives them the verdict.
void filter_packets(const std::string& match, const char* verdict);
[[nodiscard]] bool has_filter_matched();
void stop_filtering();

// By the kernel's count.
uint64_t counter_of(const std::string& device, const std::string& name);
inline uint64_t packets_sent_by(const std::string& device) { return counter_of(device, "sent_pkts"); }

inline fi_tether_stats verbs_statistics(fid_ep* endpoint) {
  return live_statistics(endpoint, FI_TETHER_LINK_VERBS);
}

inline fi_tether_stats verbs_statistics(const Endpoint& endpoint) { return verbs_statistics(endpoint.ep()); }

// What an endpoint has counted since this was made.
class Meter {
 public:
  explicit Meter(const Endpoint& endpoint) : endpoint_(endpoint), start_(verbs_statistics(endpoint)) {}

  [[nodiscard]] uint64_t of(uint64_t fi_tether_stats::* field) const {
    return verbs_statistics(endpoint_).*field - start_.*field;
  }

  // A link that has sent nothing for a quarter second may post one signalled probe.
  [[nodiscard]] uint64_t most_probes() const { return static_cast<uint64_t>(stopwatch_.seconds() * 4); }

 private:
  Stopwatch stopwatch_;
  const Endpoint& endpoint_;
  fi_tether_stats start_;
};

// Sets `ulimit -l`, and gives up root's right to pass it.
void limit_locked_memory(size_t bytes);

// Prints a line of measurements.
[[gnu::format(printf, 1, 2)]] void report(const char* format, ...);

}  // namespace tether::test
