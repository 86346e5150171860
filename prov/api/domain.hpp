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

  // Lets go of a Lock for a while.
  class Unlocked {
   public:
    explicit Unlocked(Lock& lock) : lock_(lock) {
      if (lock_.mutex() != nullptr) lock_.unlock();
    }
    ~Unlocked() {
      if (lock_.mutex() != nullptr) lock_.lock();
    }

   private:
    Lock& lock_;
  };

  static Result<std::unique_ptr<Domain>> open(Fabric& fabric, const fi_info* info, void* context);
  Domain(Fabric& fabric, const fi_info& info, AddressFormat format, void* context);
  ~Domain();

  // It holds nothing where the application promises to use one thread at a time.
  Lock lock() { return needs_lock_ ? Lock(mutex_) : Lock(); }
  bool needs_lock() const { return needs_lock_; }
  // An event queue is no part of the domain, so any thread may read it. From here on, lock() locks.
  std::mutex& share_with_eq();

  AddressFormat address_format() const { return format_; }
  fi_av_type av_type() const { return av_type_; }
  const Key& key() const { return key_; }
  RegionTable& regions() { return regions_; }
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
  // this core, and the kernel is asked whether anybody else wants it.
  void note_read(Lock& lock, bool was_fruitful) {
    fruitless_reads_ = was_fruitful ? 0 : fruitless_reads_ + 1;
    if (fruitless_reads_ == kReadsBeforeYield) [[unlikely]]
      yield(lock);
  }

  // Polls `waiter` until `is_done()`, and sleeps, without the lock, until `changes` or an endpoint has
  // news. False if the time runs out.
  template <class IsDone>
  bool wait(Lock& lock, Waiter& waiter, Waitable& changes, int timeout_ms, IsDone is_done) {
    for (const Patience patience(timeout_ms);;) {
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

  void yield(Lock& lock);
  static void rest(Lock& lock, Waiter* armed, const Patience& patience);
  void make_progress();

  Use<Fabric> fabric_;
  AddressFormat format_;
  fi_av_type av_type_;
  Key key_;
  bool needs_lock_;
  std::mutex mutex_;
  RegionTable regions_;
  Waiter endpoints_;
  std::vector<Waiter*> followers_{&endpoints_};
  bool polled_ = false;           // by the application, since the progress thread last looked
  uint32_t fruitless_reads_ = 0;  // in a row
  bool closing_ = false;
  std::unique_ptr<std::thread> progress_thread_;
  pid_t process_;
};

}  // namespace tether
