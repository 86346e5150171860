// Addresses as applications see them: our native form, or a sockaddr.
#include "api/address_format.hpp"

#include <netdb.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "api/info.hpp"
#include "base/address_choice.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace tether {

namespace {

template <class Form>
std::optional<Address> decode_as(Bytes bytes) {
  const auto form = take<Form>(bytes);
  return form ? Address::decode(*form) : std::nullopt;
}

// It looks no further than `count` of the shorter form reach.
size_t native_length_at(const std::byte* bytes, size_t count, size_t length_before) {
  if (*bytes == std::byte{LongAddress::kVersion}) return sizeof(LongAddress);
  if (*bytes == std::byte{NativeAddress::kVersion}) return sizeof(NativeAddress);
  if (length_before != 0) return length_before;
  const Bytes all(bytes, count * sizeof(NativeAddress));
  for (size_t start = sizeof(LongAddress); start < all.size(); start += sizeof(LongAddress)) {
    if (decode_as<NativeAddress>(all.subspan(start / sizeof(LongAddress) * sizeof(NativeAddress)))) break;
    if (all[start] == std::byte{LongAddress::kVersion}) return sizeof(LongAddress);
  }
  return sizeof(NativeAddress);
}

}  // namespace

std::optional<AddressFormat> AddressFormat::from(uint32_t value) {
  if (value != FI_FORMAT_UNSPEC && value != FI_SOCKADDR && value != FI_SOCKADDR_IN &&
      value != FI_SOCKADDR_IN6) {
    return std::nullopt;
  }
  return AddressFormat(value);
}

int AddressFormat::family() const {
  return value_ == FI_SOCKADDR_IN ? AF_INET : value_ == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

AddressFormat AddressFormat::narrowed_to(const Ip& ip) const {
  if (value_ != FI_SOCKADDR) return *this;
  return AddressFormat(ip.family() == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6);
}

size_t AddressFormat::length_at(const void* bytes, size_t count, size_t length_before) const {
  if (is_native()) return native_length_at(static_cast<const std::byte*>(bytes), count, length_before);
  Bytes start(static_cast<const std::byte*>(bytes), sizeof(sa_family_t));
  return (value_ == FI_SOCKADDR ? *take<sa_family_t>(start) : family()) == AF_INET6 ? sizeof(sockaddr_in6)
                                                                                    : sizeof(sockaddr_in);
}

std::optional<Address> AddressFormat::decode(const void* bytes, size_t length) const {
  if (bytes == nullptr) return std::nullopt;
  if (is_native()) {
    const Bytes all(static_cast<const std::byte*>(bytes), length);
    auto stored = decode_as<LongAddress>(all);
    if (stored) stored->is_stored_long = true;
    return stored ? stored : decode_as<NativeAddress>(all);
  }
  const auto location = Location::from_sockaddr(bytes, length);
  if (!location || (family() != AF_UNSPEC && family() != location->ip.family())) return std::nullopt;
  return Address::at(*location);
}

AddressFormat::Encoded AddressFormat::encode(const Address& address) const {
  const auto encoded = [](Bytes bytes) { return Encoded(bytes.begin(), bytes.end()); };
  if (is_native() && address.is_stored_long) return encoded(bytes_of(address.encode<LongAddress>()));
  if (is_native()) return encoded(bytes_of(address.encode<NativeAddress>()));
  const auto ip = std::ranges::find(address.ips, family(), &Ip::family);
  const SocketAddress socket({ip != address.ips.end() ? *ip : address.ips.front(), address.port});
  return encoded({reinterpret_cast<const std::byte*>(socket.get()), socket.length()});
}

std::string AddressFormat::text(const Address& address) const {
  if (!is_native())
    return (address.ips.front().family() == AF_INET ? "fi_sockaddr_in://" : "fi_sockaddr_in6://") +
           address.where();
  // Without the id, which admits a caller, and so has no place in logs.
  std::string text = "tether://";
  for (const Ip& ip : address.ips) text += ip.text() + ",";
  text.back() = ':';
  return text + std::to_string(address.port);
}

int AddressFormat::give(const Address& address, void* buffer, size_t* length) const {
  if (length == nullptr) return -FI_EINVAL;
  const Encoded bytes = encode(address);
  const size_t room = buffer != nullptr ? *length : 0;
  if (buffer != nullptr)
    copy_bytes(static_cast<std::byte*>(buffer), {bytes.data(), std::min(room, bytes.size())});
  *length = bytes.size();
  return room >= bytes.size() ? 0 : -FI_ETOOSMALL;
}

void AddressFormat::store(const Address& address, void*& field, size_t& length) const {
  const Encoded bytes = encode(address);
  std::free(std::exchange(field, allocated_copy(bytes.data(), bytes.size())));
  length = bytes.size();
}

Result<Address> source_in(const fi_info& info, AddressFormat format, const Params& params) {
  const auto named = format.decode(info.src_addr, info.src_addrlen);
  if (info.src_addr != nullptr && !named) return Status(FI_EINVAL);
  if (named && !named->is_cut_short) return *named;
  auto ips = usable_ips(params.interfaces, format.family(), format.is_native() ? Room::kSeveral : Room::kOne);
  if (!named) return ips.ok() ? Result<Address>(Address::with_ips(*ips, 0)) : ips.status();
  // Where fi_getinfo had room only for the best of the default IPs, it meant them all.
  const bool is_default = ips.ok() && Address::with_ips(*ips, 0, NativeAddress::kRoom).ips == named->ips;
  return is_default ? Address::with_ips(*ips, named->port) : *named;
}

Result<Address> resolve(const char* node, const char* service, int family, bool passive, bool numeric) {
  const std::string host(trim(node != nullptr ? node : ""));
  const std::string port_name(trim(service != nullptr ? service : "0"));
  // getaddrinfo would take the low 16 bits.
  if (parse_count(port_name) > UINT16_MAX) return Status(FI_ENODATA);

  addrinfo hints{};
  hints.ai_flags = (passive ? AI_PASSIVE : 0) | (numeric ? AI_NUMERICHOST : 0);
  hints.ai_family = family;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(host.empty() ? nullptr : host.c_str(), port_name.c_str(), &hints, &first)) {
    log_info("cannot resolve node %s, service %s: %s", in_quotes(host).c_str(), in_quotes(port_name).c_str(),
             gai_strerror(error));
    return Status(FI_ENODATA);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);

  std::vector<Ip> ips;
  uint16_t port = 0;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (const auto location = Location::from_sockaddr(entry->ai_addr, entry->ai_addrlen)) {
      ips.push_back(location->ip);
      port = location->port;
    }
  }
  if (ips.empty()) return Status(FI_ENODATA);
  return Address::with_ips(ips, port);
}

}  // namespace tether
