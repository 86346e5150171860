// Cross-memory attach among processes that stop, exec, die or hide their memory.
#include "harness/suite.hpp"

using namespace tether::test;

API_SUITE(attach);
