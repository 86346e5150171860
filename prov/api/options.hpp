// The values of fi_getopt and fi_setopt.
#pragma once

#include <rdma/fi_errno.h>

#include <cstring>
#include <utility>

namespace tether {

template <class Value>
int give_option(Value option, void* value, size_t* length) {
  if (length == nullptr) return -FI_EINVAL;
  if (std::exchange(*length, sizeof option) < sizeof option || value == nullptr) return -FI_ETOOSMALL;
  std::memcpy(value, &option, sizeof option);
  return 0;
}

template <class Value>
int take_option(Value& option, const void* value, size_t length) {
  if (value == nullptr || length != sizeof option) return -FI_EINVAL;
  std::memcpy(&option, value, sizeof option);
  return 0;
}

}  // namespace tether
