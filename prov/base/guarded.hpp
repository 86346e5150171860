// Turns exceptions into libfabric's error codes, since none may reach the application.
#pragma once

#include <rdma/fi_errno.h>

#include <exception>

#include "base/log.hpp"

namespace tether {

// Thrown at a forked child that uses an object of its parent.
struct InheritedObject : std::exception {};

// Our other exceptions are those of exhaustion, from the standard library.
[[gnu::cold, gnu::noinline]] inline int error_for(const std::exception& exception) {
  if (dynamic_cast<const InheritedObject*>(&exception) != nullptr) {
    log_warning(
        "a forked child cannot use the endpoints of its parent, nor their domains and queues; close them, "
        "and open a new domain in the child");
    return -FI_EOPBADSTATE;
  }
  log_warning("out of memory or of another resource (%s); check `ulimit -v` and the memory limit of the job",
              exception.what());
  return -FI_ENOMEM;
}

// No exception crosses the C ABI. A thread that is cancelled in a wait does unwind through here.
template <class Body>
auto guarded(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& exception) {
    return error_for(exception);
  }
}

}  // namespace tether
