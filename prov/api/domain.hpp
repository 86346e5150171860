// The domain: the parent of endpoints, and the one lock over all that they share.
#pragma once

#include <rdma/fi_domain.h>

#include <mutex>
#include <thread>

#include "api/address_format.hpp"
#include "api/fabric.hpp"
#include "api/waiter.hpp"
#include "engine/completion.hpp"
#include "engine/region_table.hpp"

namespace tether {

class Domain final : public Object<Domain, fid_domain> {
 public:
  using Lock = std::unique_lock<std::mutex>;

  static Result<std::unique_ptr<Domain>> open(Fabric& fabric, const fi_info* info, void* context);
  Domain(Fabric& fabric, const fi_info& info, AddressFormat format, void* context);
  ~Domain();

  // It holds nothing where the application promises to use one thread at a time.
  Lock lock() { return needs_lock_ ? Lock(mutex_) : Lock(); }

  AddressFormat address_format() const { return format_; }
  fi_av_type av_type() const { return av_type_; }
  RegionTable& regions() { return regions_; }
  // Every enabled endpoint.
  Waiter& endpoints() { return endpoints_; }
  // Says that the application is polling, so that the progress thread can stay out of its way.
  void note_polling() { polled_ = true; }

  // Polls `waiter` until `is_done()`, and sleeps, without the lock, until `changes` or an endpoint has
  // news. False if the time runs out.
  template <class IsDone>
  bool wait(Lock& lock, Waiter& waiter, Waitable& changes, int timeout_ms, IsDone is_done) {
    for (const Patience patience(timeout_ms);;) {
      waiter.poll();
      if (is_done()) return true;
      if (patience.has_run_out()) return false;
      const bool sleeps = !patience.is_spinning() && waiter.arm(changes);
      if (sleeps && is_done()) return true;  // arming forgets an interrupt
      rest(lock, sleeps ? &waiter : nullptr, patience);
    }
  }

 private:
  void rest(Lock& lock, const Waiter* armed, const Patience& patience);
  void make_progress();

  Use<Fabric> fabric_;
  AddressFormat format_;
  fi_av_type av_type_;
  bool needs_lock_;
  std::mutex mutex_;
  RegionTable regions_;
  Waiter endpoints_;
  bool polled_ = false;
  bool closing_ = false;
  std::unique_ptr<std::thread> progress_thread_;
  pid_t process_;
};

}  // namespace tether
