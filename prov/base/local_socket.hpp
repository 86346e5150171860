// Sockets between the processes of one host: their names, and who is at the other end.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <string>

#include "base/fd.hpp"

namespace tether {

// Such names belong to a network namespace, as IP addresses do, and vanish with their sockets.
class AbstractName {
 public:
  explicit AbstractName(const std::string& name) {
    const size_t length = name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1);
    length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  }

  Status bind(const Fd& socket) const { return outcome_of(::bind(socket.get(), get(), length_)); }
  Status connect(const Fd& socket) const { return outcome_of(::connect(socket.get(), get(), length_)); }

 private:
  static Status outcome_of(int result) { return result == 0 ? Status() : Status::from_errno(); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

  sockaddr_un address_{AF_UNIX, {}};
  socklen_t length_;
};

inline Result<ucred> credentials_of_peer(const Fd& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return Status::from_errno();
  return peer;
}

inline bool is_own_user(uid_t user) {
  // In a user namespace, every user that it does not map appears as this one.
  constexpr uid_t kOverflowUser = 65534;
  if (user != geteuid()) return false;
  if (user != kOverflowUser) return true;
  uint64_t inside = 0;
  uint64_t outside = 0;
  uint64_t mapped = 0;
  std::ifstream("/proc/self/uid_map") >> inside >> outside >> mapped;
  return mapped == UINT32_MAX;
}

}  // namespace tether
