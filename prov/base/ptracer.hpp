// FI_TETHER_PTRACER: lets the other ranks read this process under Yama's ptrace_scope=1.
#pragma once

#include <sys/prctl.h>

#include "base/log.hpp"

namespace tether {

// Yama keeps one exception for a process, so peers cannot be named singly. A forked child does not inherit
// it.
inline void allow_any_ptracer() {
  // A kernel without Yama gives EINVAL, and needs no exception.
  if (prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0UL, 0UL, 0UL) == 0 || errno == EINVAL) return;
  log_warning("FI_TETHER_PTRACER has no effect, since prctl(PR_SET_PTRACER) fails: %s",
              Status::from_errno().text());
}

}  // namespace tether
