// IP addresses and ports as values, and their conversion to and from the socket API's forms.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <compare>
#include <optional>
#include <string>

#include "base/bytes.hpp"

namespace tether {

class Ip {
 public:
  static constexpr size_t kV4Bytes = 4;
  static constexpr size_t kV6Bytes = 16;

  Ip() = default;
  // 4 or 16 bytes in network order. An IPv4 address mapped into IPv6 becomes plain IPv4.
  explicit Ip(Bytes bytes);
  static Ip any(int family);
  static Ip loopback() { return Ip(bytes_of(std::array<uint8_t, kV4Bytes>{IN_LOOPBACKNET, 0, 0, 1})); }

  int family() const { return v6_ ? AF_INET6 : AF_INET; }
  Bytes bytes() const { return {bytes_.data(), v6_ ? kV6Bytes : kV4Bytes}; }
  bool is_any() const { return *this == any(family()); }
  bool is_loopback() const;
  bool is_v6_link_local() const;
  std::string text() const;

  friend auto operator<=>(const Ip&, const Ip&) = default;

 private:
  bool v6_ = false;
  std::array<std::byte, kV6Bytes> bytes_{};
};

struct Subnet {
  bool contains(const Ip& other) const;

  Ip ip;
  size_t bits;  // of its prefix
};

// Where an endpoint listens.
struct Location {
  Ip ip;
  uint16_t port = 0;

  // Reads only as many bytes as the address's own family needs.
  static std::optional<Location> from_sockaddr(const void* address, size_t length);
  std::string text() const;

  friend auto operator<=>(const Location&, const Location&) = default;
};

class SocketAddress {
 public:
  // A link-local address needs the index of an `interface`.
  explicit SocketAddress(const Location& location, uint32_t interface = 0);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t length() const { return length_; }

 private:
  sockaddr_in6 storage_{};
  socklen_t length_;
};

// The address that `socket` is bound to.
std::optional<Location> local_end_of(int socket);
// The address that it is connected to.
std::optional<Location> remote_end_of(int socket);

}  // namespace tether
