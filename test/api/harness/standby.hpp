// What the tests of the standby thread share.
#pragma once

#include <rdma/fi_atomic.h>

#include "suite.hpp"

// As API_SUITE, but with the default FI_TETHER_PROGRESS, whatever the other suites run under.
#define STANDBY_SUITE(name)                                                                   \
  TestSuite(name, .init = tether::test::set_up_with_standby, .fini = tether::test::tear_down, \
            .timeout = tether::test::kTimeLimit)

namespace tether::test {

inline constexpr Options kWithAccess{.caps = kAccessCaps};
inline constexpr Envelope kInjected{.form = Form::kInject, .seed = 1};

inline void set_up_with_standby() {
  set_up();
  unsetenv("FI_TETHER_PROGRESS");
}

inline void add_one(Endpoint& from, fi_addr_t to, const Region& word, uint64_t expected) {
  const uint64_t one = 1;
  uint64_t before = 0;
  Operation fetch;
  post([&] {
    return fi_fetch_atomic(from.ep(), &one, 1, nullptr, &before, nullptr, to, word.base, word.key, FI_UINT64,
                           FI_SUM, &fetch);
  });
  fetch.wait();
  check_eq(before, expected, "the word");
}

}  // namespace tether::test
