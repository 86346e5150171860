// The operations of a run, and what has become of each.
#pragma once

#include <deque>

#include "proto/send_request.hpp"
#include "test/sim/buffer.hpp"
#include "test/sim/plan.hpp"

namespace tether::sim {

inline constexpr size_t kMostNodes = 4;
// Only the message that a node with Pace::kLastFirst awaits has it.
inline constexpr uint64_t kLastTag = 3;

struct Receive;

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
  bool is_in_sequel;
  Buffer local;
  Buffer remote;  // of a read or a write

  bool is_posted;
  bool is_past;  // it belongs to a session that is over, and must not arrive any longer
  bool went_as_header;
  bool has_lost_region;  // its target has closed it
  std::optional<int> outcome;
  std::optional<int> arrival;  // how it ended at its target
  const Receive* taken_by;
  size_t offset;  // in that one's buffer
};

// There is one for each message, though a wildcard may take another than its own.
struct Receive {
  // What it does with a message that a peek has found.
  enum Probe { kNoPeek, kPost, kClaim, kDiscard, kClaimAndDiscard };

  bool accepts(const Operation& message) const {
    return message.kind == Operation::kMessage && message.is_tagged == is_tagged &&
           tag.value_or(message.tag) == message.tag;
  }

  size_t node;
  std::optional<size_t> source;
  bool is_tagged;
  std::optional<uint64_t> tag;
  const Operation* own;  // null for one that takes what is left
  Buffer buffer;
  std::optional<size_t> multi_minimum = {};
  Probe probe = kNoPeek;

  bool is_posted = false;
  bool is_cancelled = false;
  bool is_complete = false;
  size_t number = 0;  // in the order of posting
  Operation* peeked = nullptr;
  size_t messages = 0;
  size_t filled = 0;  // bytes
};

struct Load {
  explicit Load(const Plan& plan);

  std::vector<Operation> operations;
  std::deque<Receive> receives;
  std::array<std::array<uint64_t, kMostNodes>, kMostNodes> counters{};  // by target, then by origin
};

}  // namespace tether::sim
