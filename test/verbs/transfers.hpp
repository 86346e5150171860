// Transfers between memory that the test itself owns, so that it can use that again, or replace it.
#pragma once

#include "guest.hpp"
#include "test/replacements.hpp"

namespace tether::test {

constexpr Options kWithFixedRegions{.caps = kAccessCaps, .mr_mode = FI_MR_ALLOCATED};

struct Pages : Replaceable {
  explicit Pages(size_t length) : Replaceable(replacing::anonymous(length)) {}
  ~Pages() { replacing::unmap(*this); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
};

inline Owned<fid_mr> register_at(const Endpoint& at, const Replaceable& memory, uint64_t key = kRegionKey) {
  fid_mr* region = nullptr;
  check_ok(fi_mr_reg(at.domain(), memory.bytes, memory.size, kRemoteAccess, 0, key, 0, &region, nullptr),
           "fi_mr_reg");
  return Owned<fid_mr>(region);
}

struct Memory {
  unsigned char* bytes;
  void* desc = nullptr;
};

// Moves fresh bytes by FI_SEND, FI_WRITE or FI_READ, and checks them. The receiver's memory must be the start
// of its region with kRegionKey for the last two.
inline void move_bytes(Pair& pair, uint64_t kind, Memory near, Memory far, size_t size,
                       Where where = Where::current()) {
  static unsigned char value = 0;
  const auto [source, target] =
      kind == FI_READ ? std::pair(far.bytes, near.bytes) : std::pair(near.bytes, far.bytes);
  std::memset(source, ++value, size);
  std::memset(target, value + 128, size);
  fid_ep* const endpoint = pair.sender.ep();
  const fi_addr_t peer = pair.sender.peer(pair.receiver);
  Operation sent;
  Operation received;
  if (kind == FI_SEND)
    check_ok(fi_recv(pair.receiver.ep(), far.bytes, size, far.desc, FI_ADDR_UNSPEC, &received.context),
             "fi_recv");
  post([&] {
    return kind == FI_SEND ? fi_send(endpoint, near.bytes, size, near.desc, peer, &sent.context)
           : kind == FI_WRITE
               ? fi_write(endpoint, near.bytes, size, near.desc, peer, 0, kRegionKey, &sent.context)
               : fi_read(endpoint, near.bytes, size, near.desc, peer, 0, kRegionKey, &sent.context);
  });
  sent.wait(0, where);
  if (kind == FI_SEND) received.wait(0, where);
  check(source[0] == value && std::memcmp(source, target, size) == 0,
        "the bytes that arrived are not the fresh ones", where);
}

constexpr Kind kTransferKinds[] = {{"send", FI_SEND}, {"write", FI_WRITE}, {"read", FI_READ}};

}  // namespace tether::test
