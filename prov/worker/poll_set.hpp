// The workers behind a queue or a counter: polling them, and sleeping until one has work.
#pragma once

#include <list>

#include "worker/wait_object.hpp"
#include "worker/worker.hpp"

namespace tether {

// For a set that keeps nothing for each worker.
struct NoShare {
  static bool empty() { return true; }
};

// `Share` is what the set keeps for each worker, under that worker's lock. A worker stays in the set while it
// has a seat there, or its share is not empty.
//
// The set's own lock comes before any worker's, so its callers hold none, except where a function says so.
template <class Share = NoShare>
class PollSet : boost::noncopyable {
 public:
  struct Member {
    bool is_armed() const { return sleeper.hook.is_linked(); }

    std::shared_ptr<Worker> worker;
    Share share = {};
    EventLoop::Sleeper sleeper = {};
    size_t seats = 0;  // under the set's lock
  };

  struct Leave {
    void operator()(Member* member) const { set->leave(*member); }
    PollSet* set = nullptr;
  };
  using Seat = std::unique_ptr<Member, Leave>;

  PollSet() = default;
  ~PollSet() {
    while (!members_.empty()) erase(members_.begin());
  }

  WaitObject& wait_object() { return wait_object_; }

  Result<Seat> join(const std::shared_ptr<Worker>& worker) {
    const BiasedLock::Guard lock(mutex_);
    auto member = std::ranges::find(members_, worker, &Member::worker);
    if (member == members_.end()) {
      std::list<Member> added;
      added.emplace_back(worker).sleeper.wake = Callback<>::to<&WaitObject::wake>(&wait_object_);
      const Worker::Lock worker_lock = worker->lock();
      if (const Status status = wait_object_.add(worker->loop()); !status.ok()) return status;
      if (wait_object_.has_fd()) worker->count_wait_object(1);
      member = added.begin();
      members_.splice(members_.end(), added);
      size_.store(members_.size(), std::memory_order_relaxed);
      wait_object_.wake();  // a sleeper arms again, this time with the newcomer
    }
    ++member->seats;
    return Seat(&*member, Leave{this});
  }

  // Relaxed: it is only a hint, unless the caller knows that no worker joins just now.
  size_t size() const { return size_.load(std::memory_order_relaxed); }
  // Null if it is empty.
  std::shared_ptr<Worker> any_worker() {
    const BiasedLock::Guard lock(mutex_);
    return members_.empty() ? nullptr : members_.front().worker;
  }

  // Calls `visit` with each member in turn, under that worker's lock. The members take turns to be first.
  template <class Visit>
  void for_each(Visit visit) {
    if (size() == 0) return;
    const BiasedLock::Guard lock(mutex_);
    for (auto next = members_.begin(); next != members_.end();) {
      const auto member = next++;
      {
        const Worker::Lock worker_lock = member->worker->lock();
        visit(*member);
      }
      erase_if_unused(member);
    }
    if (members_.size() > 1) members_.splice(members_.end(), members_, members_.begin());
  }

  // Under that worker's lock. An event loop that has a sleeper polls more slowly, so that ends here once the
  // sleeper has been woken.
  void poll(Member& member) {
    if (member.is_armed() && !wait_object_.is_armed()) [[unlikely]]
      member.sleeper.hook.unlink();
    member.worker->poll();
  }
  void poll() {
    for_each([this](Member& member) { poll(member); });
  }

  // From here until the next wake-up, the wait object turns readable when a worker has something to poll for.
  // False if one has now, or if `is_quiet` says no for a share. That runs under the worker's lock.
  template <class IsQuiet>
  bool arm(IsQuiet is_quiet) {
    if (!wait_object_.arm()) return false;
    const NoCancellation no_cancellation;
    bool may_sleep = true;
    for_each([&](Member& member) {
      // Nobody takes its events any more, so they would end every sleep.
      if (member.worker->has_stopped()) return wait_object_.remove(member.worker->loop());
      may_sleep = may_sleep && (member.is_armed() || member.worker->loop().add(member.sleeper)) &&
                  is_quiet(member.share);
    });
    if (!may_sleep) wait_object_.wake();  // another thread may have been about to wake
    return may_sleep;
  }
  bool arm() {
    return arm([](Share& /*share*/) { return true; });
  }

 private:
  using Place = typename std::list<Member>::iterator;

  void leave(Member& member) {
    const BiasedLock::Guard lock(mutex_);
    --member.seats;
    erase_if_unused(std::ranges::find(members_, member.worker, &Member::worker));
  }

  // Without a seat, no endpoint writes to the share any more.
  void erase_if_unused(Place member) {
    if (member->seats == 0 && member->share.empty()) erase(member);
  }

  void erase(Place member) {
    const std::shared_ptr<Worker> worker = member->worker;
    const Worker::Lock lock(worker->mutex());
    wait_object_.remove(worker->loop());
    if (wait_object_.has_fd()) worker->count_wait_object(-1);
    members_.erase(member);
    size_.store(members_.size(), std::memory_order_relaxed);
  }

  WaitObject wait_object_;
  BiasedLock mutex_;
  std::list<Member> members_;
  std::atomic<size_t> size_ = 0;
};

}  // namespace tether
