// Signals and cancellation in threads that wait inside the provider.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(signals);
