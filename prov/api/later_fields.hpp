// Fields that later versions of libfabric have added to its structs. The plugin runs with any version,
// whichever headers it was built with, so it finds them by their offsets.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>

#include <cstddef>
#include <cstring>

namespace tether {

template <class Struct, class Field>
struct LaterField {
  uint32_t since;
  size_t offset;

  // `version` decides how long the struct is. One that lacks the field reads as 0, and is not written.
  Field get(const Struct* from, uint32_t version) const {
    Field value{};
    if (from != nullptr && version >= since)
      std::memcpy(&value, reinterpret_cast<const std::byte*>(from) + offset, sizeof value);
    return value;
  }
  void set(Struct* in, uint32_t version, Field value) const {
    if (version >= since) std::memcpy(reinterpret_cast<std::byte*>(in) + offset, &value, sizeof value);
  }
};

// libfabric lengthens the hints of an older program, so these go by its own version.
inline constexpr LaterField<fi_domain_attr, size_t> kMaxEpAuthKey{
    FI_VERSION(1, 20), offsetof(fi_domain_attr, tclass) + sizeof(size_t)};
inline constexpr LaterField<fi_domain_attr, uint32_t> kMaxGroupId{FI_VERSION(2, 0),
                                                                  kMaxEpAuthKey.offset + sizeof(size_t)};
// This goes by the version that the program asked for.
inline constexpr LaterField<fi_cq_err_entry, fi_addr_t> kErrorSource{
    FI_VERSION(1, 20), offsetof(fi_cq_err_entry, err_data_size) + sizeof(size_t)};

#if FI_MAJOR_VERSION >= 2
static_assert(kMaxEpAuthKey.offset == offsetof(fi_domain_attr, max_ep_auth_key) &&
              kMaxGroupId.offset == offsetof(fi_domain_attr, max_group_id) &&
              kErrorSource.offset == offsetof(fi_cq_err_entry, src_addr));
#endif

}  // namespace tether
