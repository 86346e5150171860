// The domain: the parent of endpoints, and the one lock over all that they share.
#pragma once

#include <rdma/fi_domain.h>

#include <thread>
#include <unordered_set>

#include "api/address_format.hpp"
#include "api/fabric.hpp"
#include "api/waiter.hpp"
#include "engine/completion.hpp"
#include "engine/region_table.hpp"
#include "worker/biased_lock.hpp"

namespace tether {

class Endpoint;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
class Eq;

class Domain final : public Object<Domain, fid_domain> {
 public:
  using Lock = BiasedLock::Guard;
  using Unlocked = BiasedLock::Unlocked;

  static Result<std::unique_ptr<Domain>> open(Fabric& fabric, const fi_info* info, void* context);
  Domain(Fabric& fabric, const fi_info& info, AddressFormat format, void* context);
  ~Domain();

  // Control calls may come from any thread at every threading level, so every call takes it. In a forked
  // child that may not use the domain, it throws InheritedObject.
  Lock lock() {
    return {mutex_, [this] { refuse_if_inherited(); }};
  }
  BiasedLock& mutex() { return mutex_; }

  void refuse_if_inherited() const {
    if (is_left_to_parent_) [[unlikely]]
      throw InheritedObject();
  }
  bool is_inherited() const { return is_left_to_parent_ || owner_.is_another_process(); }
  // In a forked child. A domain that had no endpoint and was at rest becomes the child's own, and gives true.
  bool adopt_in_child();

  int bind(::fid* other, uint64_t flags);
  int control(int command, void* argument);

  Fabric& fabric() const { return *fabric_; }
  AddressFormat address_format() const { return format_; }
  fi_av_type av_type() const { return av_type_; }
  const Key& key() const { return key_; }
  RegionTable& regions() { return regions_; }
  int mr_mode() const { return mr_mode_; }
  // What fi_domain_bind has bound, if anything.
  Eq* default_eq() const { return eq_.get(); }
  Eq* registration_eq() const { return reports_registrations_ ? eq_.get() : nullptr; }
  // Every endpoint.
  std::unordered_set<Endpoint*>& members() { return members_; }
  // Every enabled endpoint.
  Waiter& endpoints() { return endpoints_; }
  // The waiters that watch every enabled endpoint, that one among them.
  const std::vector<Waiter*>& followers() const { return followers_; }
  Status follow(Waiter& waiter);
  void unfollow(Waiter& waiter);

  // On the application's behalf.
  void poll(Waiter& waiter) noexcept {
    polled_ = true;
    guarded([&] {
      waiter.poll();
      return 0;
    });
  }

  // After a read that does not block. A program that has spun for a while in vain may be keeping its peer off
  // this core: then this gives true, and the caller lets go of the lock and yields.
  bool should_yield(bool was_fruitful) {
    fruitless_reads_ = was_fruitful ? 0 : fruitless_reads_ + 1;
    if (fruitless_reads_ != kReadsBeforeYield) [[likely]]
      return false;
    fruitless_reads_ = 0;
    return true;
  }

  // Polls `waiter` until `is_done()`, and sleeps, without the lock, until `changes` or an endpoint has
  // news. False if the time runs out.
  template <class IsDone>
  bool wait(Lock& lock, Waiter& waiter, Waitable& changes, Patience& patience, IsDone is_done) {
    for (;;) {
      poll(waiter);
      if (is_done()) return true;
      if (patience.has_run_out()) return false;
      const bool sleeps = !patience.is_spinning() && waiter.arm(changes);
      if (sleeps && is_done()) return true;  // arming forgets an interrupt
      rest(lock, sleeps ? &waiter : nullptr, patience);
    }
  }

 private:
  static constexpr uint32_t kReadsBeforeYield = 1024;

  static void rest(Lock& lock, Waiter* armed, Patience& patience);
  void make_progress();

  Use<Fabric> fabric_;
  AddressFormat format_;
  fi_av_type av_type_;
  Key key_;
  int mr_mode_;
  Owner owner_;
  bool is_left_to_parent_ = false;  // changes only in the fork handler
  BiasedLock mutex_;
  Use<Eq> eq_;
  bool reports_registrations_ = false;
  std::unordered_set<Endpoint*> members_;
  RegionTable regions_;
  Waiter endpoints_;
  std::vector<Waiter*> followers_{&endpoints_};
  bool polled_ = false;           // by the application, since the progress thread last looked
  uint32_t fruitless_reads_ = 0;  // in a row
  bool closing_ = false;
  std::unique_ptr<std::thread> progress_thread_;
};

}  // namespace tether
