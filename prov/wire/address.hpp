// An endpoint's address, and its forms in bytes.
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

  // `word` has the kind in its top byte, and the number. A kind that is not known counts as none.
  static UdAddress from(uint32_t word, uint32_t place) {
    const auto kind = static_cast<Kind>(word >> 24);
    return kind == Kind::kIpv4 || kind == Kind::kLid ? UdAddress{kind, word & 0xffffffU, place} : UdAddress{};
  }
  uint32_t word() const { return static_cast<uint32_t>(kind) << 24 | number; }
  explicit operator bool() const { return kind != Kind::kNone; }

  Kind kind = Kind::kNone;
  uint32_t number = 0;  // of the queue pair
  uint32_t place = 0;   // RoCE's IPv4 address in network order, or InfiniBand's LID
};

// Users store these bytes: a change of layout needs a new version, and the old ones stay readable.
template <uint8_t its_version, size_t room>
struct AddressBytes {
  static constexpr uint8_t kVersion = its_version;
  static constexpr size_t kRoom = room;
  static constexpr uint8_t kIsCutShort = its_version >= 2 ? 0x80 : 0;

  uint8_t version;
  uint8_t counts;  // IPv4 addresses in the low four bits, IPv6 addresses above them, and kIsCutShort
  uint16_t port;
  uint32_t ud_place;
  EndpointId id;
  uint32_t ud_word;
  std::array<std::byte, room> ips;  // the IPv4 addresses, then the IPv6 addresses, in network order
};
// Programs get the first, and hellos carry the second. Programs may have stored either.
using NativeAddress = AddressBytes<2, 28>;
using LongAddress = AddressBytes<1, 44>;
static_assert(sizeof(NativeAddress) == 48 && FixedLayout<NativeAddress>);
static_assert(sizeof(LongAddress) == 64 && FixedLayout<LongAddress>);

// The name of a scalable endpoint, less the IPs, which its contexts have too.
struct ParentName {
  EndpointId id = kUnknownId;
  uint16_t port = 0;
  std::array<uint8_t, 6> reserved = {};
  uint32_t ud_place = 0;
  uint32_t ud_word = 0;
};
static_assert(sizeof(ParentName) == 24 && FixedLayout<ParentName>);

struct Address {
  EndpointId id = kUnknownId;  // unknown when only a host and a port were given
  uint16_t port = 0;
  boost::container::small_vector<Ip, 2> ips;  // candidates, best first
  UdAddress ud_address = {};
  bool is_cut_short = false;    // it comes from a native form that had no room for all of the IPs
  bool is_stored_long = false;  // the program gave it as a LongAddress, and gets it back like that
  ParentName parent = {};       // of a transmit context

  static Address at(const Location& location) { return {kUnknownId, location.port, {location.ip}}; }
  // Keeps as many of `ips` as fit: IPv4 first, but with room for one IPv6 address.
  static Address with_ips(std::span<const Ip> ips, uint16_t port, size_t room = LongAddress::kRoom);
  // For NativeAddress and LongAddress.
  template <class Form>
  static std::optional<Address> decode(const Form& form);
  template <class Form>
  Form encode() const;

  bool has_parent() const { return parent.id != kUnknownId; }
  ParentName as_parent() const { return {id, port, {}, ud_address.place, ud_address.word()}; }
  Address of_parent() const {
    return {parent.id, parent.port, ips, UdAddress::from(parent.ud_word, parent.ud_place)};
  }
  // A scalable endpoint has the address of its first receive context, and the others count up from there.
  Address of_receive_context(size_t number) const;
  // The first candidate and the port. Logs leave the id out, since knowing it admits a caller.
  std::string where() const;
};

}  // namespace tether
