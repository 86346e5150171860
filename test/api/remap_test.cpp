// Regions whose pages are replaced.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(remap);
