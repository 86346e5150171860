// Measures a case once, in fresh processes, and survives whatever happens to them.
#pragma once

#include <vector>

#include "util/bench/case.hpp"
#include "util/bench/cpus.hpp"
#include "util/bench/options.hpp"
#include "util/bench/other_host.hpp"
#include "util/bench/team.hpp"

namespace tether::bench {

class Runner {
 public:
  // With an `other_host`, one of the two ranks runs there.
  Runner(const Options& options, const OtherHost* other_host);

  [[nodiscard]] CpuPair cpus() const { return pair_; }

  // Throws if any process fails, dies or is late. All are gone by the time it returns or throws.
  [[nodiscard]] Sample run(const Case& subject) const;

 private:
  [[nodiscard]] Sample run_ranks(const Case& subject, const std::vector<Team>& teams) const;

  const Options& options_;
  const OtherHost* other_host_;
  Cpus cpus_;
  CpuPair pair_;
};

}  // namespace tether::bench
