// The provider as libfabric knows it.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_ext_tether.h>

#include "base/params.hpp"

namespace tether {

inline constexpr const char* kProviderName = FI_TETHER_PROV_NAME;

// The FI_TETHER_* variables as they are now.
Result<Params> current_params();

// Only the first call of a process does anything.
void warn_of_misspelt_variables();

// The interface that the domain in `info` is named after. Null if it has no name, or the provider's.
const char* interface_named_in(const fi_info& info);

// The auth_key in a domain's or an endpoint's attributes, if they have one.
template <class Attributes>
Result<Key> key_in(const Attributes* attributes, const Key& otherwise) {
  if (attributes == nullptr || attributes->auth_key_size == 0) return otherwise;
  const size_t length = attributes->auth_key != nullptr ? attributes->auth_key_size : 0;
  return Key::from({reinterpret_cast<const std::byte*>(attributes->auth_key), length});
}

// For an endpoint that is opened with `info`. A key from the program comes before FI_TETHER_AUTH_KEY.
// It also applies FI_TETHER_PTRACER to the process.
Result<Params> params_for(const fi_info& info, const Key& domain_key);

}  // namespace tether
