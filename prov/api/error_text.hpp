// The text of an error, and how it gets into a caller's buffer.
#pragma once

#include <rdma/fi_errno.h>

#include <algorithm>
#include <cstdio>

#include "base/bytes.hpp"

namespace tether {

// What the number means when it is about a peer.
inline const char* cause_of(int error) {
  switch (error) {
    case FI_ECONNRESET:
      return "Connection reset: its process died or was replaced, or it gave up on this one";
    case FI_ETIMEDOUT:
      return "Timed out: it was out of reach for longer than FI_TETHER_TIMEOUT";
    case FI_ESHUTDOWN:
      return "Shut down: it closed its endpoint";
    case FI_EPERM:
      return "Not permitted: the two do not have the same key (auth_key or FI_TETHER_AUTH_KEY)";
    case FI_EMFILE:
    case ENFILE:
      return "Too many open files, here or there: check `ulimit -n`";
    case FI_ENOMEM:
    case ENOBUFS:
      return "Out of memory, here or there: check `ulimit -v` and the memory limit of the job";
    case FI_EIO:
      return "Input/output error: a transfer still failed after FI_TETHER_MAX_RETRANSMITS retransmits";
    case FI_ECRC:
      return "CRC error: a frame in shared memory was damaged";
    case EPROTO:
      return "Protocol error: it sent a frame that is malformed or past a limit";
    default:
      return fi_strerror(error);
  }
}

// Into the buffer that the caller has put in an error entry; if there is none, it points to `data`.
template <class Entry>
void give_error_data(Entry& entry, MutableBytes data) {
  if (entry.err_data_size == 0 || entry.err_data == nullptr) {
    entry.err_data = data.empty() ? nullptr : data.data();
  } else {
    data = data.first(std::min(data.size(), entry.err_data_size));
    copy_bytes(static_cast<std::byte*>(entry.err_data), data);
  }
  entry.err_data_size = data.size();
}

// The end of a queue's strerror.
inline const char* give_text(const char* text, char* buffer, size_t length) {
  if (buffer == nullptr || length == 0) return text;
  std::snprintf(buffer, length, "%s", text);
  return buffer;
}

}  // namespace tether
