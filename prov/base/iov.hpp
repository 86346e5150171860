// Scatter and gather lists.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <vector>

#include "base/bytes.hpp"

namespace tether {

inline constexpr size_t kIovLimit = 8;

using Iov = std::span<const iovec>;
using IovCopy = boost::container::static_vector<iovec, kIovLimit>;

inline MutableBytes bytes_in(const iovec& entry) {
  return {static_cast<std::byte*>(entry.iov_base), entry.iov_len};
}

inline iovec iovec_of(Bytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

inline Iov view_of(const IovCopy& iov) { return {iov.data(), iov.size()}; }

inline size_t total_length(Iov iov) {
  size_t total = 0;
  for (const iovec& entry : iov) total += entry.iov_len;
  return total;
}

// The bytes from `offset` to the end of the entry that holds it; empty past the end of the list.
inline MutableBytes contiguous_at(Iov iov, size_t offset) {
  for (const iovec& entry : iov) {
    if (offset < entry.iov_len) return bytes_in(entry).subspan(offset);
    offset -= entry.iov_len;
  }
  return {};
}

inline void gather(std::byte* target, Iov source) {
  for (const iovec& entry : source) {
    copy_bytes(target, bytes_in(entry));
    target += entry.iov_len;
  }
}

// Fills `target` from `offset` bytes into `source`, which has enough.
inline void gather(MutableBytes target, Iov source, size_t offset) {
  for (size_t done = 0; done < target.size();) {
    const Bytes rest = contiguous_at(source, offset + done);
    const Bytes part = rest.first(std::min(rest.size(), target.size() - done));
    copy_bytes(target.data() + done, part);
    done += part.size();
  }
}

inline void append(std::vector<std::byte>& frame, Iov payload) {
  for (const iovec& entry : payload)
    frame.insert(frame.end(), bytes_in(entry).begin(), bytes_in(entry).end());
}

// A copy of `headers` and then `payload`, in one piece.
inline std::vector<std::byte> flatten(std::initializer_list<Bytes> headers, Iov payload) {
  size_t length = total_length(payload);
  for (const Bytes header : headers) length += header.size();
  std::vector<std::byte> frame;
  frame.reserve(length);
  for (const Bytes header : headers) frame.insert(frame.end(), header.begin(), header.end());
  append(frame, payload);
  return frame;
}

// Writes as much of `source` as fits, starting `offset` bytes into `target`.
inline void scatter(Iov target, size_t offset, Bytes source) {
  while (!source.empty()) {
    const MutableBytes room = contiguous_at(target, offset);
    if (room.empty()) return;
    const size_t length = std::min(room.size(), source.size());
    std::memcpy(room.data(), source.data(), length);
    source = source.subspan(length);
    offset += length;
  }
}

}  // namespace tether
