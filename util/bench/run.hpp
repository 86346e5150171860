// Measures one case once, in two fresh processes, and survives whatever happens to them.
#pragma once

#include "util/bench/cpus.hpp"
#include "util/bench/options.hpp"
#include "util/bench/side.hpp"

namespace tether::bench {

// Throws if either process fails, dies or is late. Both are gone by the time it returns or throws.
Sample run_once(const Case& subject, const Options& options, const Cpus& cpus, CpuPair pair);

}  // namespace tether::bench
