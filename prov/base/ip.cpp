// IP addresses and ports as values, and their conversion to and from the socket API's forms.
#include "base/ip.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace tether {
namespace {

in6_addr as_v6(Bytes bytes) {
  in6_addr address{};
  copy_bytes(reinterpret_cast<std::byte*>(&address), bytes);
  return address;
}

template <class Sockaddr>
Sockaddr read_as(const void* address) {
  Sockaddr copy;
  std::memcpy(&copy, address, sizeof copy);
  return copy;
}

}  // namespace

Ip::Ip(Bytes bytes) {
  const in6_addr wide = as_v6(bytes);
  if (bytes.size() == kV6Bytes && IN6_IS_ADDR_V4MAPPED(&wide)) bytes = bytes.last(kV4Bytes);
  v6_ = bytes.size() == kV6Bytes;
  copy_bytes(bytes_.data(), bytes);
}

Ip Ip::any(int family) {
  Ip ip;
  ip.v6_ = family == AF_INET6;
  return ip;
}

bool Ip::is_loopback() const {
  const in6_addr wide = as_v6(bytes());
  return v6_ ? IN6_IS_ADDR_LOOPBACK(&wide) : bytes_[0] == std::byte{IN_LOOPBACKNET};
}

bool Ip::is_v6_link_local() const {
  const in6_addr wide = as_v6(bytes());
  return v6_ && IN6_IS_ADDR_LINKLOCAL(&wide);
}

std::string Ip::text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  inet_ntop(family(), bytes_.data(), buffer.data(), buffer.size());
  return v6_ ? std::string("[").append(buffer.data()).append("]") : buffer.data();
}

bool Subnet::contains(const Ip& other) const {
  const auto [ours, theirs] = std::ranges::mismatch(ip.bytes(), other.bytes());
  if (ip.family() != other.family() || ip == other) return ip == other;
  return std::cmp_greater_equal(
      8 * (ours - ip.bytes().begin()) + std::countl_zero(std::to_integer<uint8_t>(*ours ^ *theirs)), bits);
}

std::optional<Location> Location::from_sockaddr(const void* address, size_t length) {
  if (address == nullptr || length < sizeof(sockaddr_in)) return std::nullopt;
  const auto v4 = read_as<sockaddr_in>(address);
  if (v4.sin_family == AF_INET) return Location{Ip(bytes_of(v4.sin_addr)), ntohs(v4.sin_port)};
  if (v4.sin_family != AF_INET6 || length < sizeof(sockaddr_in6)) return std::nullopt;
  const auto v6 = read_as<sockaddr_in6>(address);
  return Location{Ip(bytes_of(v6.sin6_addr.s6_addr)), ntohs(v6.sin6_port)};
}

std::string Location::text() const { return ip.text() + ":" + std::to_string(port); }

SocketAddress::SocketAddress(const Location& location, uint32_t interface) : length_(sizeof storage_) {
  if (location.ip.family() == AF_INET6) {
    storage_.sin6_family = AF_INET6;
    storage_.sin6_port = htons(location.port);
    storage_.sin6_addr = as_v6(location.ip.bytes());
    if (location.ip.is_v6_link_local()) storage_.sin6_scope_id = interface;
    return;
  }
  const sockaddr_in v4{AF_INET, htons(location.port), read_as<in_addr>(location.ip.bytes().data()), {}};
  std::memcpy(&storage_, &v4, sizeof v4);
  length_ = sizeof v4;
}

static std::optional<Location> end_of(int socket, decltype(getsockname) get_name) {
  sockaddr_in6 address{};
  socklen_t length = sizeof address;
  if (get_name(socket, reinterpret_cast<sockaddr*>(&address), &length) != 0) return std::nullopt;
  return Location::from_sockaddr(&address, length);
}

std::optional<Location> local_end_of(int socket) { return end_of(socket, getsockname); }
std::optional<Location> remote_end_of(int socket) { return end_of(socket, getpeername); }

}  // namespace tether
