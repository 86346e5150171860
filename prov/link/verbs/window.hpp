// Memory that is open to one peer, until this is destroyed.
#pragma once

#include "base/list.hpp"
#include "link/verbs/registrar.hpp"

namespace tether {

// A memory window binds the key to one queue pair, and lets a region stay registered while parts of it are
// opened and shut. Without windows the memory is registered with the remote right, and its key works on every
// queue pair of the domain.
class Window {
 public:
  // `access` is IBV_ACCESS_REMOTE_READ or IBV_ACCESS_REMOTE_WRITE.
  Status open(Registrar& registrar, Bytes memory, MemoryRegion* region, unsigned access) {
    memory_ = memory;
    access_ = access;
    if (registrar.has_windows() && memory.size() <= kLargestWindow) {
      // This fails for memory that we may only read, which then goes without a window.
      auto pinned = registrar.pin_for_transfer(memory, region);
      if (pinned.ok() && own(window_, ibv_alloc_mw(&registrar.domain(), IBV_MW_TYPE_2)).ok()) {
        registration_ = *pinned;
        return {};
      }
    }
    auto pinned =
        registrar.pin(memory, access == IBV_ACCESS_REMOTE_WRITE ? access | IBV_ACCESS_LOCAL_WRITE : access);
    if (pinned.ok()) registration_ = *pinned;
    return pinned.status();
  }

  uint32_t key() const { return window_ ? ibv_inc_rkey(window_->rkey) : registration_->rkey; }

  // If so, bind_request() must be posted ahead of whatever tells the peer the key.
  bool needs_binding() const { return window_ != nullptr; }
  ibv_send_wr bind_request() const {
    ibv_send_wr request{};
    request.opcode = IBV_WR_BIND_MW;
    request.bind_mw = {
        window_.get(), key(), {registration_.get(), address_of(memory_.data()), memory_.size(), access_}};
    return request;
  }

  // For a queue pair that has halted. The memory stays registered.
  void unbind() { window_.reset(); }

  ListHook unbound_hook;

 private:
  static constexpr size_t kLargestWindow = size_t{1} << 31;  // on mlx5

  Bytes memory_;
  unsigned access_ = 0;
  Registration registration_;
  Ibv<ibv_mw> window_;
};

}  // namespace tether
