// Outages: what survives them, when Tether gives up, and what it then says.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(outage);
