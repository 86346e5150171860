// What a run says: its trace, its first failure, and the totals that show which faults happened.
#include "test/sim/report.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "test/sim/system.hpp"

namespace tether::sim {
namespace {

constexpr std::array kTotalNames{"operations",
                                 "cuts",
                                 "cuts in bulk",
                                 "blackouts",
                                 "lost hellos",
                                 "stale hellos",
                                 "crossed dials",
                                 "strangers",
                                 "refused posts",
                                 "flipped bits",
                                 "long pauses",
                                 "borrowed frames",
                                 "failed reads",
                                 "reconnects",
                                 "replayed frames",
                                 "mismatches",
                                 "streamed messages",
                                 "reads",
                                 "pulls",
                                 "bounce reads",
                                 "retransmits",
                                 "header-only sends",
                                 "FI_EAGAIN",
                                 "truncations",
                                 "cancelled sends",
                                 "closed regions",
                                 "connections",
                                 "keyed runs",
                                 "deaths",
                                 "restarts",
                                 "lasting outages",
                                 "goodbyes",
                                 "arrivals after close",
                                 "error entries",
                                 "exits",
                                 "restarts at a host and port",
                                 "short outages",
                                 "outages while nothing waits",
                                 "outages that are slept through",
                                 "sessions begun anew",
                                 "refusals by a firewall",
                                 "calls on a barred link",
                                 "long frames dropped",
                                 "hints at the MTU",
                                 "give-ups at a deadline",
                                 "suspensions of all nodes",
                                 "suspensions while closing",
                                 "losses said aloud",
                                 "grown budgets",
                                 "messages in multi-receive buffers",
                                 "peeks that find a message",
                                 "claims",
                                 "discards",
                                 "failed allocations",
                                 "FI_ENOMEM",
                                 "peers cut off for memory",
                                 "polls by the standby thread",
                                 "injects offered to the backlog",
                                 "rails",
                                 "bytes on rails",
                                 "reads on rails",
                                 "lost rails",
                                 "stalled rails",
                                 "late pieces on rails",
                                 "links closed for want of room",
                                 "calls without room"};
static_assert(kTotalNames.size() == totals.size());

void print_stamped(const char* prefix, const char* format, va_list arguments) {
  std::printf("%s%10.6f  ", prefix, in_seconds(now() - kDawn));
  std::vprintf(format, arguments);
  std::putchar('\n');
  std::fflush(stdout);
}

}  // namespace

bool print_totals() {
  for (size_t i = 0; i < totals.size(); ++i) std::printf("%14" PRIu64 "  %s\n", totals[i], kTotalNames[i]);
  return std::ranges::count(totals, 0) == 0;
}

void print_line(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_stamped("", format, arguments);
  va_end(arguments);
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_stamped("FAILED at ", format, arguments);
  va_end(arguments);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace tether::sim
