// Unguessable numbers, for ids and salts.
#pragma once

#include <unistd.h>

#include <cstdint>

#include "base/status.hpp"

namespace tether {

inline Result<uint64_t> random_word() {
  uint64_t word = 0;
  if (getentropy(&word, sizeof word) != 0) return Status::from_errno();
  return word;
}

}  // namespace tether
