// What every file of tests includes.
#pragma once

#include <criterion/criterion.h>

#include "access.hpp"
#include "message.hpp"
#include "process.hpp"

// Declares a suite whose tests have a time limit and start from a known environment.
#define API_SUITE(name)                                                          \
  TestSuite(name, .init = tether::test::set_up, .fini = tether::test::tear_down, \
            .timeout = tether::test::kTimeLimit)
