// Owners of the objects of libibverbs, so that a failure at any step of a set-up releases the earlier ones.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "base/status.hpp"

namespace tether {

struct ReleaseVerbsObject {
  void operator()(ibv_device** list) const { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
  void operator()(ibv_srq* queue) const { ibv_destroy_srq(queue); }
  void operator()(ibv_qp* pair) const { ibv_destroy_qp(pair); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
  void operator()(ibv_mw* window) const { ibv_dealloc_mw(window); }
  void operator()(ibv_ah* path) const { ibv_destroy_ah(path); }
};

template <class T>
using Ibv = std::unique_ptr<T, ReleaseVerbsObject>;

// Why a call has just given null. Not every driver sets errno, and an old EAGAIN would be taken for "try
// again".
inline Status verbs_failure() { return Status(errno > 0 && errno != EAGAIN ? errno : FI_EIO); }

// Of a call that gives 0 or an error number. Some drivers give -1, or the number negated.
inline Status verbs_status(int result) { return result == -1 ? verbs_failure() : Status(std::abs(result)); }

// Puts what a call has just made into `owner`.
template <class T>
Status own(Ibv<T>& owner, T* made) {
  if (made == nullptr) return verbs_failure();
  owner.reset(made);
  return {};
}

}  // namespace tether
