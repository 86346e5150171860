// Tether's descriptors in a process that forks, or has closed its standard streams.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(descriptors);
