// The FI_TETHER_* variables: one table that feeds the parser, `fi_info -e` and the manual.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "base/interface_filter.hpp"
#include "base/key.hpp"
#include "base/link_kind.hpp"
#include "base/status.hpp"

namespace tether {

inline constexpr size_t kLargestEager = 64 << 10;
inline constexpr size_t kLargestReadAlign = 4096;

// Requests to one peer that are queued or await an answer. With injects of 4 KiB, that is 4 MiB.
inline constexpr size_t kMostPending = 1024;

inline constexpr uint32_t kUsualVerbsDepth = 128;
// A connected endpoint has one peer, and a server has many such endpoints.
inline constexpr uint32_t kConnectionVerbsDepth = 32;

enum class Handshake { kAuto, kTcp, kDatagram };
enum class BulkMode { kAuto, kGet, kPipeline };
enum class ProgressMode { kStandby, kManual, kAuto };

struct FaultChances {
  double bulk = 0;
  double bounce = 0;
  double second_post = 0;
  uint64_t seed = 1;
};

struct PortRange {
  uint16_t first;
  uint16_t last;
};

inline constexpr size_t kMostRails = 16;

struct Params {
  PerLinkKind<bool> links{{true, true, true}};
  InterfaceFilter interfaces;
  std::optional<PortRange> ports;
  size_t rails = 8;
  std::optional<size_t> max_links;
  std::vector<std::string> devices;  // empty: any
  Handshake handshake = Handshake::kAuto;
  std::optional<size_t> verbs_depth;
  std::optional<size_t> mr_cache;
  std::optional<size_t> traffic_class;
  size_t service_level = 0;
  std::optional<size_t> partition;  // its key, without the bit for full membership
  std::optional<size_t> gid_index;
  Duration retry_timeout = std::chrono::milliseconds(500);
  bool relaxed_ordering = true;
  bool ptracer = false;
  std::optional<size_t> eager_max;   // unset: the link's own
  std::optional<size_t> read_align;  // unset: the link's own
  uint64_t max_retransmits = 5;
  BulkMode bulk = BulkMode::kAuto;
  ProgressMode progress = ProgressMode::kStandby;
  // FI_TETHER_TIMEOUT sets both. The first is about as long as Linux keeps a TCP connection without an
  // answer.
  Duration timeout = std::chrono::minutes(15);
  Duration connect_timeout = std::chrono::seconds(30);
  // The budgets for unexpected messages, and how far they may grow. A budget that the user sets does not.
  size_t unexpected_bytes = 32 << 20;
  size_t unexpected_messages = 65536;
  size_t most_unexpected_bytes = size_t{8} << 30;
  size_t most_unexpected_messages = 2 << 20;
  size_t replay_bytes = 4 << 20;
  std::optional<bool> integrity;  // unset: on TCP alone
  Key key;
  bool has_key_from_program = false;
  FaultChances faults;
  bool offers_contexts = false;  // to programs that do not ask for them
  bool stats = false;
  Duration stall_report{};  // 0: never

  // For each peer. No variable sets these; tests lower them, and the first alike on both sides.
  size_t most_pending = kMostPending;
  uint32_t descriptors = 32;
  // Up to the first, a CTS on each rail costs more than the rails gain. The second is for the fastest rail.
  size_t longest_unstriped = 512 << 10;
  size_t stripe_piece = 1 << 20;
  // The credit that it has whatever the others hold, unless a budget is less.
  size_t reserve_messages = 256;
  size_t reserve_bytes = 128 << 10;
  // It is cut off past these. A receiver has a pull out for each of its descriptors, and may have given up on
  // as many in each rendezvous; the larger of the two limits on pulls holds.
  size_t largest_cost_of_answers = 64 << 20;
  size_t most_cts = 4096;
  size_t most_cts_of_a_transfer = 32;
};

struct ParamSpec {
  const char* name;  // without the FI_TETHER_ prefix
  const char* meaning;
  const char* allowed;
  const char* default_value;
  bool (*parse)(std::string_view value, Params& params);
  // libfabric logs and lists the value of every variable that it knows, so it must not hear of this one.
  bool is_secret = false;
};

std::span<const ParamSpec> param_table();

// `value_of` gives a variable's text, or null. A blank value counts as unset.
// A bad one gives a warning that names the variable, the value and what is allowed, and FI_EINVAL.
Result<Params> parse_params(const std::function<const char*(const ParamSpec&)>& value_of);

// The same for FI_TETHER_FAULTS alone.
Result<FaultChances> parse_fault_chances(const char* value);

}  // namespace tether
