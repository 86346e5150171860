// An endpoint's address, and its forms in bytes.
#include "wire/address.hpp"

#include <algorithm>

namespace tether {

Address Address::with_ips(std::span<const Ip> ips, uint16_t port, size_t room) {
  Address address{kUnknownId, port, {}};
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

template <class Form>
std::optional<Address> Address::decode(const Form& form) {
  const size_t v4_count = form.counts & 0xfU;
  const size_t v6_count = (form.counts & ~size_t{Form::kIsCutShort}) >> 4U;
  const size_t length = v4_count * Ip::kV4Bytes + v6_count * Ip::kV6Bytes;
  if (form.version != Form::kVersion || length == 0 || length > Form::kRoom) return std::nullopt;
  Address address{form.id, form.port, {}, UdAddress::from(form.ud_word, form.ud_place)};
  address.is_cut_short = (form.counts & Form::kIsCutShort) != 0;
  Bytes rest = form.ips;
  for (size_t i = 0; i < v4_count + v6_count; ++i) {
    const size_t size = i < v4_count ? Ip::kV4Bytes : Ip::kV6Bytes;
    address.ips.emplace_back(rest.first(size));
    rest = rest.subspan(size);
  }
  return address;
}

template <class Form>
Form Address::encode() const {
  const Address kept = with_ips({ips.data(), ips.size()}, port, Form::kRoom);
  Form form{.version = Form::kVersion,
            .counts = is_cut_short || kept.ips.size() < ips.size() ? Form::kIsCutShort : uint8_t{0},
            .port = port,
            .ud_place = ud_address.place,
            .id = id,
            .ud_word = ud_address.word(),
            .ips = {}};
  std::byte* next = form.ips.data();
  for (const Ip& ip : kept.ips) {
    next = std::ranges::copy(ip.bytes(), next).out;
    form.counts = static_cast<uint8_t>(form.counts + (ip.family() == AF_INET ? 0x01 : 0x10));
  }
  return form;
}

template std::optional<Address> Address::decode(const NativeAddress& form);
template std::optional<Address> Address::decode(const LongAddress& form);
template NativeAddress Address::encode() const;
template LongAddress Address::encode() const;

// Only the first has a queue pair for datagrams whose number is known.
Address Address::of_receive_context(size_t number) const {
  if (number == 0) return *this;
  return {id != kUnknownId ? id + number : kUnknownId, static_cast<uint16_t>(port + number), ips};
}

std::string Address::where() const { return ips.empty() ? "nowhere" : Location{ips.front(), port}.text(); }

}  // namespace tether
