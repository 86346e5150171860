// Addresses as applications see them: our native form, or a sockaddr.
#pragma once

#include <rdma/fabric.h>

#include <boost/container/static_vector.hpp>

#include "base/params.hpp"
#include "wire/address.hpp"

namespace tether {

class AddressFormat {
 public:
  using Encoded = boost::container::static_vector<std::byte, sizeof(LongAddress)>;

  // Nothing for a value of fi_info's addr_format that we do not offer.
  static std::optional<AddressFormat> from(uint32_t value);

  uint32_t value() const { return value_; }
  bool is_native() const { return value_ == FI_FORMAT_UNSPEC; }
  // AF_UNSPEC if it holds either.
  int family() const;
  // FI_SOCKADDR becomes the format of that address's family.
  AddressFormat narrowed_to(const Ip& ip) const;

  // Of the first of `count` addresses at `bytes`, where the caller gives no length. One that shows no
  // version is as long as the one before it, if any, and else as those that follow.
  size_t length_at(const void* bytes, size_t count = 1, size_t length_before = 0) const;
  std::optional<Address> decode(const void* bytes, size_t length) const;
  Encoded encode(const Address& address) const;
  // As fi_getname: copies what fits, and sets `*length` to the whole.
  int give(const Address& address, void* buffer, size_t* length) const;
  // Replaces an address in an fi_info.
  void store(const Address& address, void*& field, size_t& length) const;
  std::string text(const Address& address) const;

 private:
  explicit AddressFormat(uint32_t value) : value_(value) {}

  uint32_t value_;
};

// Where `info` says that an endpoint is to be; if it does not say, at the default interfaces.
Result<Address> source_in(const fi_info& info, AddressFormat format, const Params& params);

// A named port, like a sockaddr, is all that its callers have. Otherwise they must know the endpoint's id.
inline bool admits_anyone(const Address& wanted, AddressFormat format) {
  return wanted.port != 0 || !format.is_native();
}

// `passive` is for an address to listen at: without a node it is the wildcard.
Result<Address> resolve(const char* node, const char* service, int family, bool passive, bool numeric);

}  // namespace tether
