// An endpoint's address, and its native 64-byte form.
#pragma once

#include <bit>
#include <boost/container/small_vector.hpp>
#include <string>

#include "base/ip.hpp"

namespace tether {

static_assert(std::endian::native == std::endian::little, "wire layouts are little-endian structs");

// Drawn at random when an endpoint opens, so a restarted process is a different endpoint.
using EndpointId = uint64_t;
inline constexpr EndpointId kUnknownId = 0;

// Where an endpoint takes invitations by RDMA datagram.
struct UdAddress {
  enum class Kind : uint8_t { kNone, kIpv4, kLid };

  explicit operator bool() const { return kind != Kind::kNone; }

  Kind kind = Kind::kNone;
  uint32_t number = 0;  // of the queue pair
  uint32_t place = 0;   // RoCE's IPv4 address in network order, or InfiniBand's LID
};

// Users store these bytes: a change of layout needs a new version, and the old one stays readable.
struct NativeAddress {
  static constexpr uint8_t kVersion = 1;

  uint8_t version;
  uint8_t counts;  // IPv4 addresses in the low four bits, IPv6 addresses in the high four
  uint16_t port;
  uint32_t ud_place;
  EndpointId id;
  uint32_t ud_address;  // the kind in the top byte, and the number; a kind that is not known counts as none
  std::array<std::byte, 44> ips;  // the IPv4 addresses, then the IPv6 addresses, in network order
};
static_assert(sizeof(NativeAddress) == 64 && FixedLayout<NativeAddress>);

struct Address {
  EndpointId id = kUnknownId;  // unknown when only a host and a port were given
  uint16_t port = 0;
  boost::container::small_vector<Ip, 2> ips;  // candidates, best first
  UdAddress ud_address = {};

  static Address at(const Location& location) { return {kUnknownId, location.port, {location.ip}}; }
  // Keeps as many of `ips` as the native form holds: IPv4 first, but with room for one IPv6 address.
  static Address with_ips(std::span<const Ip> ips, uint16_t port);
  static std::optional<Address> decode(const NativeAddress& native);

  NativeAddress encode() const;
  // The first candidate and the port. Logs leave the id out, since knowing it admits a caller.
  std::string where() const;
};

}  // namespace tether
