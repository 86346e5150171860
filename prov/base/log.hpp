// Messages to the user, through libfabric's log.
#pragma once

#include <string>
#include <string_view>

#include "base/status.hpp"
#include "base/text.hpp"

struct fi_provider;  // NOLINT(readability-identifier-naming): it is libfabric's.

namespace tether {

void log_as(const fi_provider* provider);

// For what a user must see: a bad setting, a limit, lost data. libfabric prints nothing while
// FI_LOG_LEVEL is unset, so these then go to stderr. A repeat of one of the last few is dropped, and so
// is whatever passes the rate limit.
[[gnu::format(printf, 1, 2), gnu::cold]] void log_warning(const char* format, ...);

// The same, but never dropped, for a caller that sets its own limit.
[[gnu::format(printf, 1, 2), gnu::cold]] void log_new_warning(const char* format, ...);

// For lines that the user has asked for, which are never dropped. Each begins with `subject`.
void log_report(const std::string& subject, std::string_view lines);

bool logs_info();
[[gnu::format(printf, 1, 2), gnu::cold]] void log_info(const char* format, ...);

// If `status` says that descriptors or memory have run out, warns that we cannot `act`, names the limit, and
// gives true.
bool warn_if_exhausted(Status status, const char* act);

// One write, so that lines from the ranks of a job do not interleave.
void write_to_stderr(std::string_view text);

}  // namespace tether
