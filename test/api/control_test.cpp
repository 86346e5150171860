// Control calls from any thread, at every threading level.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(control);
