// Owning an fi_info.
#pragma once

#include <rdma/fabric.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

namespace tether {

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

// Null gives an empty one. Only libfabric knows how large these structs are in the version that is running.
inline Info copy_of(const fi_info* info) {
  Info copy(fi_dupinfo(info));
  if (!copy) throw std::bad_alloc();
  return copy;
}

// For its fields, which libfabric releases with free().
inline void* allocated_copy(const void* bytes, size_t length) {
  void* const copy = std::malloc(length);
  if (copy == nullptr) throw std::bad_alloc();
  return std::memcpy(copy, bytes, length);
}

}  // namespace tether
