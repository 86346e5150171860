// Registered memory, and the reads and writes that reach it.
#pragma once

#include <rdma/fi_rma.h>

#include "message.hpp"

namespace tether::test {

constexpr uint64_t kAccessCaps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t kRegionKey = 7;

// A blank buffer, registered with the domain of an endpoint.
struct Region {
  Region(const Endpoint& at, const Layout& layout, uint64_t access = kRemoteAccess,
         uint64_t wanted_key = kRegionKey)
      : Region(at.domain(), at.info(), layout, access, wanted_key) {}
  Region(fid_domain* domain, const fi_info& info, const Layout& layout, uint64_t access = kRemoteAccess,
         uint64_t wanted_key = kRegionKey);

  // What a peer calls these bytes.
  [[nodiscard]] fi_rma_iov range(size_t offset, size_t length) const { return {base + offset, length, key}; }
  [[nodiscard]] fi_rma_iov all() const { return range(0, buffer.size()); }
  [[nodiscard]] unsigned char* bytes() const { return static_cast<unsigned char*>(buffer.data()); }

  Buffer buffer;
  Owned<fid_mr> mr;
  uint64_t base = 0;
  uint64_t key = 0;
};

// A read or a write that owns its buffer and is posted when constructed. The envelope's kind is FI_READ or
// FI_WRITE, and a write carries the pattern of its seed.
class Access : public Operation {
 public:
  Access(Handle from, fi_addr_t to, const Layout& layout, std::vector<fi_rma_iov> ranges,
         const Envelope& envelope, Where where = Where::current());
  Access(Endpoint& from, const Endpoint& to, const Layout& layout, std::vector<fi_rma_iov> ranges,
         const Envelope& envelope, Where where = Where::current())
      : Access(from, from.peer(to), layout, std::move(ranges), envelope, where) {}

  // Waits for success, and checks that the buffer holds the pattern of the seed.
  void finish(Where where = Where::current()) const;

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

 private:
  Buffer buffer_;
  Envelope envelope_;
};

// Adds 1 to the first 64 bits of the region, and gives what they were.
uint64_t fetch_and_increment(Endpoint& from, fi_addr_t to, const Region& word);

}  // namespace tether::test
