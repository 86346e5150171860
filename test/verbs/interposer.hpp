// Stands between the provider and rdma-core, to count calls and objects, and to spoil one call.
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

// The next work request of at least 1 KiB goes wrong: a bit of a SEND or a WRITE flips, or a READ falls
// short.
void damage_next_long_request();

}  // namespace tether::test
