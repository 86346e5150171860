// This process's rank in its job, as its launcher has it.
#pragma once

#include <cstdlib>

#include "base/text.hpp"

namespace tether {

// Slurm's comes last, since an mpirun inside an allocation leaves it at the number of the host.
inline std::optional<uint64_t> rank_in_job() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID"}) {
    const char* const value = std::getenv(name);
    if (const auto rank = value != nullptr ? parse_count(value) : std::nullopt) return rank;
  }
  return std::nullopt;
}

}  // namespace tether
