// Work that must grow no faster than the number of operations.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(growth);
