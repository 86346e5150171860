// Shared memory that is scarce, or held by readers that do not read.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(shared_memory);
