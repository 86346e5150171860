// The operations of a run, and what has become of each.
#pragma once

#include <deque>

#include "engine/request.hpp"
#include "test/sim/buffer.hpp"
#include "test/sim/plan.hpp"

namespace tether::sim {

inline constexpr size_t kMostNodes = 4;

// Its `id` is its place in the load, the pattern of its bytes, and its remote CQ data.
struct Operation {
  enum Kind { kMessage, kWrite, kRead, kAdd, kFetchAdd };

  bool is_atomic() const { return kind >= kAdd; }
  bool shares_path_with(const Operation& other) const { return from == other.from && to == other.to; }
  uint64_t key() const { return id + kMostNodes; }  // the lower ones are those of the counters
  // Each atomic adds a bit of its own.
  uint64_t operand() const { return uint64_t{1} << id; }

  size_t id;
  Kind kind;
  size_t from;
  size_t to;
  size_t length;
  bool is_tagged;
  uint64_t tag;
  CompletionLevel level;
  bool is_injected;
  bool is_silent;  // it has no completion, unless it fails
  bool is_fenced;
  bool has_wrong_key;
  Buffer local;
  Buffer remote;  // of a read or a write

  bool is_posted;
  bool went_as_header;
  bool has_lost_region;  // its target has closed it
  std::optional<int> outcome;
  std::optional<int> arrival;  // how it ended at its target
};

// There is one for each message, though a wildcard may take another than its own.
struct Receive {
  size_t node;
  std::optional<size_t> source;
  bool is_tagged;
  std::optional<uint64_t> tag;
  size_t sender;  // of its own message
  Buffer buffer;

  bool is_posted = false;
  bool is_cancelled = false;
  bool is_complete = false;
  const Operation* message = nullptr;
};

struct Load {
  explicit Load(const Plan& plan);

  std::vector<Operation> operations;
  std::deque<Receive> receives;
  std::array<std::array<uint64_t, kMostNodes>, kMostNodes> counters{};  // by target, then by origin
};

}  // namespace tether::sim
