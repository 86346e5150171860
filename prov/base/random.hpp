// Unguessable numbers, for ids, salts and challenges.
#pragma once

#include <unistd.h>

#include "base/bytes.hpp"
#include "base/status.hpp"

namespace tether {

template <FixedLayout T>
Result<T> random_value() {
  T value{};
  if (getentropy(&value, sizeof value) != 0) return Status::from_errno();
  return value;
}

}  // namespace tether
