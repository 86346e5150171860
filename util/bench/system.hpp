// Turns a failed system call into an exception.
#pragma once

#include <cerrno>
#include <system_error>

namespace tether::bench {

template <typename Result>
Result check_system(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

}  // namespace tether::bench
