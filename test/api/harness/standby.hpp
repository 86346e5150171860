// What the tests of the standby thread share.
#pragma once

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

}  // namespace tether::test
