// Stands between the provider and rdma-core, to count calls and objects and to make one call fail.
#pragma once

#include <cstddef>
#include <string>

namespace tether::test {

// Of a function that can be made to fail, of rdma_reject, or of "RDMA READ".
size_t calls_of(const std::string& name);

// The kinds of object that are held, each with its number.
std::string held_objects();

// The acquisition that follows `skipped` others fails with ENOMEM.
void fail_acquisition_after(size_t skipped);

// Gives the name of the call that failed, or null if its turn never came.
const char* stop_failing();

}  // namespace tether::test
