// Anonymous shared memory that is passed by descriptor, and leaves no name behind.
#pragma once

#include <memory>

#include "base/fd.hpp"
#include "base/status.hpp"

namespace tether {

// Zeroed, and sealed at `size`. Where the kernel might refuse a page later, all of them are allocated now.
Result<Fd> create_shared_memory(const char* name, size_t size);

struct Unmap {
  size_t size = 0;
  void operator()(void* address) const;
};

template <class Layout>
using Mapping = std::unique_ptr<Layout, Unmap>;

// Refuses memory that its maker could shrink, which would raise SIGBUS here. The mapping is left out of core
// dumps, and is not locked.
Result<void*> map_shared_memory(const Fd& memory, size_t size);

template <class Layout>
Result<Mapping<Layout>> map_as(const Fd& memory) {
  auto address = map_shared_memory(memory, sizeof(Layout));
  if (!address.ok()) return address.status();
  return Mapping<Layout>(static_cast<Layout*>(*address), Unmap{sizeof(Layout)});
}

}  // namespace tether
