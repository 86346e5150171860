// The domain: the parent of endpoints, and the owner of their workers, their devices and the memory regions.
#pragma once

#include <rdma/fi_domain.h>

#include <map>
#include <unordered_set>

#include "api/address_format.hpp"
#include "api/fabric.hpp"
#include "proto/engine.hpp"
#include "session/shared_links.hpp"
#include "worker/poll_set.hpp"
#include "worker/progress_thread.hpp"

namespace tether {

class Endpoint;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final
class Eq;

// What the endpoints on one worker share. It lasts for as long as the worker has any.
struct WorkerResources {
  WorkerResources(std::shared_ptr<Worker> its_worker, const RegionTable& domains_regions)
      : worker(std::move(its_worker)), regions(domains_regions), links(worker->loop()) {}

  // The domain's lock guards these.
  std::shared_ptr<Worker> worker;
  size_t endpoint_count = 0;
  std::map<PollSet<>*, PollSet<>::Seat> followers;
  // The worker's lock guards these.
  RegionTable regions;  // a copy of the domain's, so that a transfer takes no other lock
  RequestPools pools;
  SharedLinks links;
};

// Its lock is for control calls, which may come from any thread at every threading level. No transfer takes
// it. Locks are taken in this order: the domain's, that of a PollSet, a worker's.
class Domain final : public Object<Domain, fid_domain> {
 public:
  using Lock = BiasedLock::Guard;

  static Result<std::unique_ptr<Domain>> open(Fabric& fabric, const fi_info* info, void* context);
  Domain(Fabric& fabric, const fi_info& info, AddressFormat format, void* context);
  ~Domain();

  // In a forked child that may not use the domain, it throws InheritedObject.
  Lock lock() {
    return {mutex_, [this] { refuse_if_inherited(); }};
  }
  BiasedLock& mutex() { return mutex_; }

  void refuse_if_inherited() const {
    if (is_left_to_parent_) [[unlikely]]
      throw InheritedObject();
  }
  bool is_inherited() const { return is_left_to_parent_ || owner_.is_another_process(); }
  // In a forked child. A domain that had no endpoint or worker, and was at rest, becomes the child's own, and
  // gives true.
  bool adopt_in_child();
  // Under the lock of the Process: every worker that is still there, with or without endpoints.
  std::vector<std::shared_ptr<Worker>> workers() const;

  int bind(::fid* other, uint64_t flags);
  int control(int command, void* argument);

  Fabric& fabric() const { return *fabric_; }
  AddressFormat address_format() const { return format_; }
  fi_av_type av_type() const { return av_type_; }
  const Key& key() const { return key_; }
  int mr_mode() const { return mr_mode_; }
  bool has_shared_transmit_contexts() const { return has_shared_transmit_contexts_; }
  DeviceTable& devices() { return devices_; }

  // The rest needs the lock.

  // What fi_domain_bind has bound, if anything.
  Eq* default_eq() const { return eq_.get(); }
  Eq* registration_eq() const { return reports_registrations_ ? eq_.get() : nullptr; }
  std::unordered_set<Endpoint*>& endpoints() { return endpoints_; }

  Result<std::shared_ptr<Worker>> make_worker();
  // For each endpoint or shared receive context that joins a worker, and leaves it.
  Result<WorkerResources*> enter(const std::shared_ptr<Worker>& worker, ProgressMode mode);
  void leave(WorkerResources& resources);
  // Keeps every worker that has an endpoint in `set`.
  Status follow(PollSet<>& set);
  void unfollow(PollSet<>& set);
  void poll_workers();

  RegionTable& regions() { return regions_; }
  // Peers lose their keys to all regions, so that their next accesses are requests again.
  void revoke_keys() {
    regions_.drop_registrations();
    change_regions(std::mem_fn(&RegionTable::revoke_all));
  }
  // Calls `change` with the domain's table, and then with each worker's copy under that worker's lock. It
  // returns when no transfer touches a region that has been removed.
  template <class Change>
  void change_regions(Change change) {
    change(regions_);
    for (auto& [worker, resources] : busy_workers_) {
      const Worker::Lock lock = worker->lock();
      change(resources.regions);
      while (resources.regions.is_evicting()) worker->poll_even_if_stopped();
    }
  }

 private:
  static Status seat(WorkerResources& resources, PollSet<>& follower);
  Status stand_by(const std::shared_ptr<Worker>& worker, ProgressMode mode);

  Use<Fabric> fabric_;
  AddressFormat format_;
  fi_av_type av_type_;
  Key key_;
  int mr_mode_;
  bool has_promised_progress_;  // FI_PROGRESS_AUTO
  bool has_shared_transmit_contexts_;
  Owner owner_;
  bool is_left_to_parent_ = false;  // changes only in the fork handler
  BiasedLock mutex_;
  Use<Eq> eq_;
  bool reports_registrations_ = false;
  std::unordered_set<Endpoint*> endpoints_;
  DeviceTable devices_;
  RegionTable regions_;
  std::vector<std::weak_ptr<Worker>>
      workers_;  // the lock of the Process guards it, so that a fork finds it whole
  std::map<Worker*, WorkerResources> busy_workers_;
  std::vector<PollSet<>*> followers_;
  std::unique_ptr<ProgressThread> progress_thread_;  // only while there are busy workers
};

}  // namespace tether
