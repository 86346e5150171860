// What libfabric 2.x has added to the API. The tests are built with the headers of 1.17.
#pragma once

#include <rdma/fi_domain.h>

#include <cstddef>
#include <cstring>

#include "check.hpp"

namespace tether::test {

constexpr uint64_t kTaggedDirectedReceive = uint64_t{1} << 45;

constexpr int kOptionSharedMemoryPermitted = 11;
constexpr int kOptionMaxMessageSize = 12;
constexpr int kOptionMaxTaggedSize = 13;
constexpr int kOptionMaxRmaSize = 14;
constexpr int kOptionMaxAtomicSize = 15;
constexpr int kOptionInjectMessageSize = 16;
constexpr int kOptionInjectTaggedSize = 17;
constexpr int kOptionInjectRmaSize = 18;
constexpr int kOptionInjectAtomicSize = 19;

// fi_av_set_user_id(). Its slot follows those of av_set, insert_auth_key and lookup_auth_key.
inline int set_user_id(fid_av* av, fi_addr_t entry, fi_addr_t id) {
  int (*call)(fid_av*, fi_addr_t, fi_addr_t, uint64_t) = nullptr;
  constexpr size_t kOffset = offsetof(fi_ops_av, av_set) + 3 * sizeof call;
  check(av->ops->size >= kOffset + sizeof call, "the AV has no slot for fi_av_set_user_id");
  std::memcpy(static_cast<void*>(&call), reinterpret_cast<const std::byte*>(av->ops) + kOffset, sizeof call);
  return call(av, entry, id, 0);
}

}  // namespace tether::test
