// The biased lock under threads that keep taking the bias from each other.
#include <seccomp.h>

#include <thread>

#include "test/unit/support.hpp"
#include "worker/biased_lock.hpp"

namespace tether {
namespace {

// Each thread works for long enough to earn the bias, and then lets the others take it away in mid-stride.
void contend(BiasedLock& lock) {
  constexpr uint64_t kBursts = 150;
  constexpr uint64_t kLongestBurst = 2000;
  std::atomic<uint64_t> count =
      0;  // Relaxed loads and stores, so that only the lock keeps an increment whole.
  std::atomic<uint64_t> expected = 0;
  const auto work = [&](uint64_t thread) {
    for (uint64_t burst = 0; burst < kBursts; ++burst) {
      const uint64_t length = (burst * 613 + thread * 251) % kLongestBurst;
      for (uint64_t i = 0; i < length; ++i) {
        const BiasedLock::Guard guard(lock);
        const uint64_t before = count.load(std::memory_order_relaxed);
        if (i == length / 2) std::this_thread::yield();
        count.store(before + 1, std::memory_order_relaxed);
      }
      expected += length;
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  };
  {
    const std::array threads{std::jthread(work, 0), std::jthread(work, 1), std::jthread(work, 2)};
  }
  cr_expect(count == expected, "%lu increments were lost", expected - count);
}

bool earns_bias(BiasedLock& lock) {
  for (int i = 0; i < 1000; ++i) const BiasedLock::Guard guard(lock);
  return lock.is_biased_to_this_thread();
}

void deny_membarrier() {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  cr_assert(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(membarrier), 0) == 0);
  const int result = seccomp_load(filter);
  seccomp_release(filter);
  if (result != 0) cr_skip_test("this kernel loads no seccomp filter");
}

}  // namespace

TIMED_TEST(biased_lock, it_has_one_owner_while_threads_take_the_bias_from_each_other) {
  BiasedLock lock;
  if (!earns_bias(lock)) cr_skip_test("this host has no membarrier");
  contend(lock);
}

TIMED_TEST(biased_lock, it_is_an_ordinary_one_where_membarrier_is_denied) {
  BiasedLock made_before;
  earns_bias(made_before);
  deny_membarrier();
  BiasedLock made_after;
  for (BiasedLock* lock : {&made_before, &made_after}) {
    contend(*lock);
    cr_expect(!earns_bias(*lock));
  }
}

}  // namespace tether
