// The reset test: the time from a broken link to the next delivered message.
#pragma once

#include "util/bench/workload.hpp"

namespace tether::bench {

std::unique_ptr<Workload> make_reset_workload(Role role, std::size_t size);

}  // namespace tether::bench
