// Endpoints in a process that forks or exits.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(lifetime);
