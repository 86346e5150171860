// Turns libfabric's objects and errors into handles and exceptions.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace tether {

inline constexpr std::uint32_t kApiVersion = FI_VERSION(1, 17);

struct CloseFabricObject {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
  void operator()(auto* object) const { fi_close(&object->fid); }
};

template <typename Object>
using Owned = std::unique_ptr<Object, CloseFabricObject>;

inline Owned<fi_info> own(fi_info* info) {
  if (info == nullptr) throw std::bad_alloc();
  return Owned<fi_info>(info);
}

[[noreturn, gnu::noinline]] inline void throw_fabric_error(const char* call, ssize_t result) {
  throw std::runtime_error(std::string(call) + ": " + fi_strerror(static_cast<int>(-result)));
}

inline void check(const char* call, ssize_t result) {
  if (result < 0) [[unlikely]] {
    throw_fabric_error(call, result);
  }
}

// For the calls whose last two arguments are the new object and a context.
template <typename Object>
void open_into(Owned<Object>& handle, const char* call, auto opener, auto... arguments) {
  Object* object = nullptr;
  check(call, opener(arguments..., &object, nullptr));
  handle.reset(object);
}

}  // namespace tether
