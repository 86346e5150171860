// What a run says: its trace, its first failure, and the totals that show which faults happened.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tether::sim {

enum class Total {
  kOperations,
  kCuts,
  kCutBulk,
  kBlackouts,
  kLostHellos,
  kStaleHellos,
  kCrossedDials,
  kStrangers,
  kRefusedPosts,
  kFlips,
  kLongPauses,
  kBorrowed,
  kFailedReads,
  kReconnects,
  kReplayed,
  kMismatches,
  kStreamed,
  kReads,
  kPulls,
  kBounceReads,
  kRetransmits,
  kHeadersOnly,
  kPushedBack,
  kTruncations,
  kCancelledSends,
  kClosedRegions,
  kConnections,
  kKeyed,
  kDeaths,
  kRestarts,
  kOutages,
  kGoodbyes,
  kArrivedAfterClose,
  kErrors,
  kExits,
  kBareRestarts,
  kShortOutages,
  kIdleOutages,
  kSleptOutages,
  kRenewals,
  kFirewallRefusals,
  kBarredCalls,
  kDroppedLongFrames,
  kMtuHints,
  kGiveUps,
  kJobSuspensions,
  kSuspendedCloses,
  kLossesSaidAloud,
  kGrownBudgets,
  kPackedMessages,
  kPeeks,
  kClaims,
  kDiscards,
  kFailedAllocations,
  kRefusedForMemory,
  kCutOffForMemory,
  kStandbyPolls,
  kBackloggedInjects,
  kRails,
  kBytesOnRails,
  kReadsOnRails,
  kLostRails,
  kStalledRails,
  kLatePieces,
  kRests,
  kCallsWithoutRoom,
  kCount
};

inline std::array<uint64_t, static_cast<size_t>(Total::kCount)> totals{};
inline bool is_tracing = false;

inline void count(Total total, uint64_t amount = 1) { totals[static_cast<size_t>(total)] += amount; }
// False if one of them is zero.
bool print_totals();

[[gnu::format(printf, 1, 2), gnu::cold]] void print_line(const char* format, ...);
// Ends the process.
[[noreturn, gnu::format(printf, 1, 2), gnu::cold]] void fail(const char* format, ...);

// Macros, so that the formats are checked and the arguments cost nothing.
#define TRACE(...) (::tether::sim::is_tracing ? ::tether::sim::print_line(__VA_ARGS__) : void())
#define REQUIRE(condition, ...) ((condition) ? void() : ::tether::sim::fail(__VA_ARGS__))

}  // namespace tether::sim
