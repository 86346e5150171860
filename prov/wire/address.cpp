// An endpoint's address, and its native 64-byte form.
#include "wire/address.hpp"

#include <algorithm>

namespace tether {

Address Address::with_ips(std::span<const Ip> ips, uint16_t port) {
  Address address{kUnknownId, port, {}};
  size_t room = sizeof NativeAddress::ips;
  const auto add = [&](int family, size_t spare) {
    for (const Ip& ip : ips) {
      if (ip.family() != family || ip.bytes().size() + spare > room) continue;
      if (std::ranges::count(address.ips, ip) > 0) continue;
      address.ips.push_back(ip);
      room -= ip.bytes().size();
    }
  };
  add(AF_INET, std::ranges::count(ips, AF_INET6, &Ip::family) > 0 ? Ip::kV6Bytes : 0);
  add(AF_INET6, 0);
  return address;
}

std::optional<Address> Address::decode(const NativeAddress& native) {
  const size_t v4_count = native.counts & 0xfU;
  const size_t v6_count = native.counts >> 4U;
  const size_t length = v4_count * Ip::kV4Bytes + v6_count * Ip::kV6Bytes;
  if (native.version != NativeAddress::kVersion || length == 0 || length > native.ips.size()) {
    return std::nullopt;
  }
  Address address{native.id, native.port, {}};
  const auto kind = static_cast<UdAddress::Kind>(native.ud_address >> 24);
  if (kind == UdAddress::Kind::kIpv4 || kind == UdAddress::Kind::kLid)
    address.ud_address = {kind, native.ud_address & 0xffffffU, native.ud_place};
  Bytes rest = native.ips;
  for (size_t i = 0; i < v4_count + v6_count; ++i) {
    const size_t size = i < v4_count ? Ip::kV4Bytes : Ip::kV6Bytes;
    address.ips.emplace_back(rest.first(size));
    rest = rest.subspan(size);
  }
  return address;
}

NativeAddress Address::encode() const {
  NativeAddress native{NativeAddress::kVersion,
                       0,
                       port,
                       ud_address.place,
                       id,
                       static_cast<uint32_t>(ud_address.kind) << 24 | ud_address.number,
                       {}};
  std::byte* next = native.ips.data();
  for (const Ip& ip : with_ips({ips.data(), ips.size()}, port).ips) {
    next = std::ranges::copy(ip.bytes(), next).out;
    native.counts = static_cast<uint8_t>(native.counts + (ip.family() == AF_INET ? 0x01 : 0x10));
  }
  return native;
}

std::string Address::where() const { return ips.empty() ? "nowhere" : Location{ips.front(), port}.text(); }

}  // namespace tether
