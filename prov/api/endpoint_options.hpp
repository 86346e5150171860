// What fi_setopt changes in an endpoint, or in a scalable one for the contexts that it opens later.
#pragma once

#include <rdma/fi_endpoint.h>

#include "api/capabilities.hpp"
#include "api/options.hpp"
#include "base/log.hpp"
#include "proto/atomics.hpp"
#include "wire/rts.hpp"

namespace tether {

inline constexpr size_t kUsualMultiReceiveMinimum = 64;

class EndpointOptions {
 public:
  // This and kFirstSize are the numbers of libfabric 1.19 and later.
  static constexpr int kSharedMemoryPermitted = 11;

  explicit EndpointOptions(const Params& params)
      : inject_size_(tether::inject_size(params)),
        has_other_link_(params.links[LinkKind::kTcp] || params.links[LinkKind::kVerbs]),
        sizes_(limits()) {}

  size_t inject_size() const { return inject_size_; }
  size_t multi_receive_minimum() const { return multi_receive_minimum_; }
  bool permits_shared_memory() const { return permits_shared_memory_ != 0; }

  int get(int level, int name, void* value, size_t* length) const {
    if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
    if (name == FI_OPT_MIN_MULTI_RECV) return give_option(multi_receive_minimum_, value, length);
    if (name == kSharedMemoryPermitted) return give_option(permits_shared_memory(), value, length);
    return is_size(name) ? give_option(sizes_[place_of(name)], value, length) : -FI_ENOPROTOOPT;
  }

  int set(int level, int name, const void* value, size_t length, bool is_enabled) {
    if (level != FI_OPT_ENDPOINT) return -FI_ENOPROTOOPT;
    if (name == FI_OPT_MIN_MULTI_RECV) return take_option(multi_receive_minimum_, value, length);
    if (name == kSharedMemoryPermitted)
      return is_enabled ? -FI_EOPBADSTATE : permit_shared_memory(value, length);
    if (!is_size(name)) return -FI_ENOPROTOOPT;
    // A lower one is the program's promise, which Tether has no use for.
    size_t size = 0;
    if (take_option(size, value, length) != 0 || size > limits()[place_of(name)]) return -FI_EINVAL;
    sizes_[place_of(name)] = size;
    return 0;
  }

 private:
  // The longest message, tagged message, RMA and atomic, and then the longest inject of each.
  using Sizes = std::array<size_t, 8>;

  static constexpr int kFirstSize = 12;

  static size_t place_of(int name) { return static_cast<size_t>(name) - kFirstSize; }
  static bool is_size(int name) { return place_of(name) < std::tuple_size_v<Sizes>; }
  Sizes limits() const {
    return {kLargestMessage, kLargestMessage, kLargestMessage, kLargestAtomic,
            inject_size_,    inject_size_,    inject_size_,    inject_size_};
  }

  int permit_shared_memory(const void* value, size_t length) {
    uint8_t permits = 0;  // a bool, of which any byte may come
    if (const int error = take_option(permits, value, length)) return error;
    if (permits == 0 && !has_other_link_) {
      log_warning(
          "the program forbids shared memory, and FI_TETHER_LINKS allows no other link; add tcp to it");
      return -FI_EINVAL;
    }
    permits_shared_memory_ = permits;
    return 0;
  }

  size_t inject_size_;
  size_t multi_receive_minimum_ = kUsualMultiReceiveMinimum;
  bool has_other_link_;
  uint8_t permits_shared_memory_ = 1;
  Sizes sizes_;
};

}  // namespace tether
