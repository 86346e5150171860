// Asks libfabric for a provider, and turns libfabric's objects and errors into handles and exceptions.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace tether::bench {

struct CloseFabricObject {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
  void operator()(auto* object) const { fi_close(&object->fid); }
};

template <typename Object>
using Handle = std::unique_ptr<Object, CloseFabricObject>;

[[noreturn]] void throw_fabric_error(const char* call, ssize_t result);

inline void check(const char* call, ssize_t result) {
  if (result < 0) [[unlikely]] {
    throw_fabric_error(call, result);
  }
}

struct Needs {
  std::string provider;
  std::string ip;            // The interface to prefer, where a provider has an entry for each.
  std::uint64_t caps = 0;    // Beyond tagged messages.
  std::size_t receives = 0;  // Posted at once; 0 takes the provider's default.
};

// Asks the way an MPI does.
Handle<fi_info> make_hints(const Needs& needs);

// Every entry that fits, which is at least one.
Handle<fi_info> get_info(const fi_info& hints);

// The one entry to open.
Handle<fi_info> find_provider(const Needs& needs);

}  // namespace tether::bench
