// A lock that its usual thread takes with plain loads and stores.
#pragma once

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/core/noncopyable.hpp>
#include <mutex>
#include <thread>
#include <utility>

#include "base/cancellation.hpp"
#include "base/clock.hpp"

namespace tether {

// It starts as a mutex. A thread that takes the mutex kStreakForBias times in a row gets the bias, and from
// then on only sets a flag of its own. Any other thread takes the mutex and revokes the bias, which costs it
// a membarrier(2). So a lock that keeps changing hands stays a mutex, as it does where membarrier is denied.
//
// The two sides follow Dekker's protocol. The biased thread stores its flag and then loads `bias_`; a revoker
// stores `bias_` and then loads the flag. The membarrier is the fence of both.
class BiasedLock {
  // A thread may set its flag long after it has lost the bias, so a slot never passes to another thread.
  struct Slot {
    std::atomic<uintptr_t> thread = 0;  // relaxed: it is set once, and only that thread can find itself here
    std::atomic<bool> is_inside = false;
  };

 public:
  class Guard : boost::noncopyable {
   public:
    explicit Guard(BiasedLock& lock) : Guard(lock, [] {}) {}
    // A thread without the bias first calls `before_waiting`, which may throw.
    template <class Check>
    [[gnu::always_inline]] Guard(BiasedLock& lock, Check before_waiting) : lock_(lock), slot_(lock.enter()) {
      if (slot_ != nullptr) [[likely]]
        return;
      before_waiting();
      lock.lock();
    }
    ~Guard() { release(); }

   private:
    friend BiasedLock;

    void acquire() {
      slot_ = lock_.enter();
      if (slot_ == nullptr) lock_.lock();
    }
    void release() {
      if (slot_ != nullptr) [[likely]] {
        leave(*slot_);
      } else {
        lock_.unlock();
      }
    }

    BiasedLock& lock_;
    Slot* slot_;  // null while it holds the mutex
  };

  // Lets go of a Guard's lock for a while.
  class Unlocked : boost::noncopyable {
   public:
    explicit Unlocked(Guard& guard) : guard_(guard) { guard_.release(); }
    ~Unlocked() { guard_.acquire(); }

   private:
    Guard& guard_;
  };

  // Gives what `work` gives under the lock, or false unless this thread has the bias. `work` throws nothing.
  template <class Work, class... Arguments>
  [[gnu::always_inline]] bool try_with_bias(Work work, Arguments&... arguments) {
    Slot* const slot = enter();
    if (slot == nullptr) return false;
    const bool is_done = work(arguments...);
    leave(*slot);
    return is_done;
  }

  // Before its first use, for a lock that is known to change hands all the time.
  void never_bias() { may_bias_ = false; }

  // Relaxed: only this thread takes the bias for itself, and another may take it away at any time.
  bool is_biased_to_this_thread() const {
    return bias_.load(std::memory_order_relaxed) == slot_of(this_thread());
  }

  // The first call of a process that has several threads takes milliseconds.
  static bool register_for_membarrier() { return membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0; }

  // Whether a Guard waits for the mutex, which is not fair. Relaxed: it is only a hint.
  bool is_wanted() const { return waiters_.load(std::memory_order_relaxed) > 0; }
  // For a caller that cannot trust the holder to let go, and never gets the bias. After true, it calls
  // unlock().
  bool try_lock_until(Time deadline) {
    if (!wait_until(deadline, [&] { return mutex_.try_lock(); })) return false;
    if (!revoke(deadline)) {
      mutex_.unlock();
      return false;
    }
    holder_.store(this_thread(), std::memory_order_relaxed);
    return true;
  }

  [[gnu::noinline]] void unlock() {
    holder_.store(0, std::memory_order_relaxed);
    mutex_.unlock();
  }

  // A signal handler can ask this about the code that it has interrupted.
  bool is_held_by_this_thread() const {
    const Slot* const own = slot_of(this_thread());
    return holder_.load(std::memory_order_relaxed) == this_thread() ||
           (own != nullptr && own->is_inside.load(std::memory_order_relaxed));
  }

  // For a forked child, which has one thread. It drops the bias, and says whether the lock was free.
  bool reset_after_fork() {
    const Slot* const biased = bias_.exchange(&nobody_, std::memory_order_relaxed);
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock.owns_lock() && !biased->is_inside.load(std::memory_order_relaxed);
  }

 private:
  // That many uses of the mutex cost about as much as one revocation.
  static constexpr uint32_t kStreakForBias = 256;

  static uintptr_t this_thread() {
#if (defined(__x86_64__) || defined(__aarch64__)) && __has_builtin(__builtin_thread_pointer)
    return reinterpret_cast<uintptr_t>(__builtin_thread_pointer());
#else
    return pthread_self();
#endif
  }

  static long membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

  static bool has_membarrier() {
    const long commands = membarrier(MEMBARRIER_CMD_QUERY);
    return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
  }

  // Null, and nothing is held, unless this thread has the bias.
  [[gnu::always_inline]] Slot* enter() {
    // Relaxed: a thread gives the bias only to itself, under the mutex.
    Slot* const slot = bias_.load(std::memory_order_relaxed);
    if (slot == nullptr) __builtin_unreachable();
    if (slot->thread.load(std::memory_order_relaxed) != this_thread()) [[unlikely]]
      return nullptr;
    // The membarrier in revoke() orders this store before the next load.
    slot->is_inside.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (bias_.load(std::memory_order_relaxed) == slot) [[likely]]
      return slot;
    leave(*slot);
    return nullptr;
  }

  // Release: it pairs with the load in revoke().
  static void leave(Slot& slot) { slot.is_inside.store(false, std::memory_order_release); }

  [[gnu::noinline]] void lock() {
    // The first registration of a process takes milliseconds, so the biased thread is left to run meanwhile.
    // Relaxed: revoke() registers too if it has to.
    if (bias_.load(std::memory_order_relaxed) != &nobody_) register_for_membarrier();
    if (!mutex_.try_lock()) {
      waiters_.fetch_add(1, std::memory_order_relaxed);
      mutex_.lock();
      waiters_.fetch_sub(1, std::memory_order_relaxed);
    }
    revoke(kNever);
    const uintptr_t thread = this_thread();
    holder_.store(thread, std::memory_order_relaxed);
    streak_ = std::exchange(last_holder_, thread) == thread ? streak_ + 1 : 1;
    if (streak_ == kStreakForBias && may_bias_) give_bias_to(thread);
  }

  // Under the mutex. False, and the bias stays, if its thread is still inside at the deadline.
  bool revoke(Time deadline) {
    // Relaxed: only holders of the mutex store it, and the membarrier orders the store for enter().
    Slot* const biased = bias_.load(std::memory_order_relaxed);
    if (biased == &nobody_) return true;
    bias_.store(&nobody_, std::memory_order_relaxed);
    streak_ = 0;
    fence_all_threads();
    // Acquire: it pairs with leave().
    if (wait_until(deadline, [&] { return !biased->is_inside.load(std::memory_order_acquire); })) return true;
    bias_.store(biased, std::memory_order_relaxed);
    return false;
  }

  void fence_all_threads() {
    if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0) return;
    if (register_for_membarrier() && membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0) return;
    // The program has entered a sandbox since. No processor keeps a store to itself for this long.
    may_bias_ = false;
    const Time drained = now() + std::chrono::milliseconds(20);
    wait_until(drained, [] { return false; });
  }

  // Under the mutex, which orders these stores for every other thread.
  void give_bias_to(uintptr_t thread) {
    const Slot* const found = slot_of(thread) != nullptr ? slot_of(thread) : slot_of(0);
    if (found == nullptr) return;
    Slot& slot = slots_[static_cast<size_t>(found - slots_.data())];
    slot.thread.store(thread, std::memory_order_relaxed);
    bias_.store(&slot, std::memory_order_relaxed);
  }

  const Slot* slot_of(uintptr_t thread) const {
    const auto* const found = std::ranges::find_if(
        slots_, [&](const Slot& slot) { return slot.thread.load(std::memory_order_relaxed) == thread; });
    return found != slots_.end() ? found : nullptr;
  }

  // The biased thread wakes nobody when it leaves. It is seldom inside for long, unless it has lost its core.
  template <class Holds>
  static bool wait_until(Time deadline, Holds holds) {
    constexpr int kYields = 64;
    const NoCancellation no_cancellation;
    for (int tries = 0; !holds(); tries = std::min(tries + 1, kYields)) {
      if (now() >= deadline) return false;
      tries < kYields ? std::this_thread::yield()
                      : std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return true;
  }

  std::atomic<Slot*> bias_ = &nobody_;
  std::array<Slot, 8> slots_;  // threads beyond these always take the mutex
  Slot nobody_;
  std::mutex mutex_;
  std::atomic<uint32_t> waiters_ = 0;
  std::atomic<uintptr_t> holder_ = 0;  // of the mutex; relaxed, since a thread looks only for itself here
  // The mutex guards these.
  uintptr_t last_holder_ = 0;
  uint32_t streak_ = 0;
  bool may_bias_ = has_membarrier();
};

}  // namespace tether
