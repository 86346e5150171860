// The FI_TETHER_* variables: one table that feeds the parser, `fi_info -e` and the manual.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "base/link_kind.hpp"
#include "base/status.hpp"

namespace tether {

inline constexpr size_t kLargestEager = 64 << 10;
inline constexpr size_t kLargestReadAlign = 4096;

enum class BulkMode { kAuto, kGet, kPipeline };

struct FaultChances {
  double bulk = 0;
  double bounce = 0;
  double second_post = 0;
  uint64_t seed = 1;
};

struct Params {
  PerLinkKind<bool> links{{true, true, true}};
  std::vector<std::string> interfaces;  // empty: any
  std::optional<size_t> eager_max;      // unset: the link's own
  std::optional<size_t> read_align;     // unset: the link's own
  uint64_t max_retransmits = 5;
  BulkMode bulk = BulkMode::kAuto;
  Duration timeout = std::chrono::seconds(30);
  FaultChances faults;
  bool stats = false;
};

struct ParamSpec {
  const char* name;  // without the FI_TETHER_ prefix
  const char* meaning;
  const char* allowed;
  const char* default_value;
  bool (*parse)(std::string_view value, Params& params);
};

std::span<const ParamSpec> param_table();

// `value_of` gives a variable's text by its name in the table, or null. A blank value counts as unset.
// A bad one gives a warning that names the variable, the value and what is allowed, and FI_EINVAL.
Result<Params> parse_params(const std::function<const char*(const char*)>& value_of);

}  // namespace tether
