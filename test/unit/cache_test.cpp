// The registration cache and its monitor, on this machine's kernel. A copy of a buffer's first word stands in
// for the pages that a device would have pinned.
#include <sys/resource.h>

#include <thread>

#include "memory/registration_cache.hpp"
#include "test/environment.hpp"
#include "test/replacements.hpp"
#include "test/unit/support.hpp"

namespace tether {
namespace {

using test::Replaceable;
namespace replacing = test::replacing;

constexpr size_t kCachedSize = 256 << 10;
constexpr size_t kTestedBound = 2 << 20;

Bytes bytes_in(const Replaceable& buffer) { return std::as_bytes(std::span(buffer.bytes, buffer.size)); }

struct TestedCache : RegistrationCache {
  TestedCache() : RegistrationCache(kTestedBound) {
    const std::string state = explain();
    if (!state.ends_with("up to 2048 KiB")) cr_skip_test("the cache is %s", state.c_str());
  }

  // As pinning does, it makes the pages present.
  Registration add(const Replaceable& buffer, unsigned char value = 1) {
    std::memset(buffer.bytes, value, buffer.size);
    return RegistrationCache::add(bytes_in(buffer),
                                  [=](Bytes) { return std::make_shared<unsigned char>(value); });
  }
  bool has(const Replaceable& buffer) { return find(bytes_in(buffer)) != nullptr; }
  size_t uses_until_worth_keeping(Bytes memory) {
    size_t uses = 1;
    while (uses < 1000 && !note_miss(memory)) ++uses;
    return uses;
  }
};

}  // namespace

TIMED_TEST(cache, no_way_of_replacing_pages_leaves_an_entry) {
  TestedCache cache;
  for (const test::Replacement& way : test::kReplacements) {
    Replaceable buffer = way.allocate(kCachedSize);
    // The address may have been discarded a moment ago.
    repeat_until([] { usleep(1000); }, [&] { return cache.add(buffer) == nullptr || cache.has(buffer); });
    cr_assert(cache.has(buffer) == way.is_cacheable, "%s", way.name);
    way.replace(buffer);
    std::memset(buffer.bytes, 2, buffer.size);
    cr_expect(!cache.has(buffer), "%s", way.name);
    way.release(buffer);
  }
}

TIMED_TEST(cache, an_entry_that_was_replaced_unseen_stays_gone_when_its_address_is_watched_again) {
  TestedCache cache;
  const Replaceable whole = replacing::anonymous(2 * kCachedSize);
  const Replaceable first{whole.bytes, kCachedSize};
  cache.add(first);
  cr_assert(cache.has(first));
  replacing::attach_segment(whole.bytes, whole.size);
  replacing::map(whole.bytes, whole.size);
  std::memset(first.bytes, 2, first.size);
  const Replaceable second{whole.bytes + kCachedSize, kCachedSize};
  cache.add(second);
  cr_expect(cache.has(second) && !cache.has(first));
}

TIMED_TEST(cache, pages_that_were_just_discarded_are_not_kept_at_once) {
  TestedCache cache;
  const Replaceable buffer = replacing::anonymous(kCachedSize);
  cache.add(buffer);
  const Time start = now();
  madvise(buffer.bytes, buffer.size, MADV_DONTNEED);
  repeat_until([&] { cache.add(buffer), usleep(1000); }, [&] { return cache.has(buffer); });
  cr_expect(now() - start >= std::chrono::milliseconds(250));
}

TIMED_TEST(cache, it_is_off_by_default_exactly_where_the_kernel_has_guard_regions) {
  const TestedCache shows_that_it_can_be_on;
  constexpr int kGuardInstall = 102;
  const Replaceable buffer = replacing::anonymous(kCachedSize);
  const bool has_guards = madvise(buffer.bytes, buffer.size, kGuardInstall) == 0;
  const std::string state = RegistrationCache(std::nullopt).explain();
  cr_expect(state.starts_with(has_guards ? "off: this kernel drops pages unseen" : "on: "), "%s",
            state.c_str());
  cr_expect(RegistrationCache(0).explain() == "off: FI_TETHER_MR_CACHE is 0");
}

TIMED_TEST(cache, watching_splits_no_mapping) {
  TestedCache cache;
  const Replaceable whole = replacing::anonymous(3 * kCachedSize);
  const Replaceable middle{whole.bytes + kCachedSize, kCachedSize};
  cache.add(middle);
  cr_assert(cache.has(middle));
  cr_expect(mremap(whole.bytes, whole.size, 64 * whole.size, MREMAP_MAYMOVE) != MAP_FAILED);
}

TIMED_TEST(cache, the_caches_of_a_process_share_the_bound_and_evict_the_least_recent) {
  TestedCache cache;
  TestedCache other;
  constexpr size_t kRoom = kTestedBound / kCachedSize;
  const Replaceable whole = replacing::anonymous((kRoom + 1) * kCachedSize);
  const auto part = [&](size_t index) { return Replaceable{whole.bytes + index * kCachedSize, kCachedSize}; };
  for (size_t i = 0; i < kRoom; ++i) cache.add(part(i));
  cr_expect(other.add(part(kRoom)) == nullptr);
  cr_assert(cache.has(part(0)));
  cache.add(part(kRoom));
  for (size_t i = 0; i <= kRoom; ++i) cr_expect(cache.has(part(i)) == (i != 1), "part %zu", i);
  cr_expect(cache.has({whole.bytes + 5, 100}) && !cache.has({whole.bytes + 5, kCachedSize}));
}

TIMED_TEST(cache, a_buffer_is_kept_once_its_copies_have_cost_as_much_and_later_after_each_setback) {
  TestedCache cache;
  const Replaceable buffer = replacing::anonymous(kCachedSize);
  for (const size_t uses : {5U, 17U, 65U}) {
    cr_expect(cache.uses_until_worth_keeping(bytes_in(buffer)) == uses, "%zu uses", uses);
    cache.add(buffer);
    replacing::map(buffer.bytes, buffer.size);
    cache.tidy();
  }
  const Replaceable many = replacing::anonymous(2 * kTestedBound);
  for (size_t use = 0; use < 1000; ++use)
    cr_assert(!cache.note_miss(bytes_in(many).subspan(use * kCachedSize % many.size, kCachedSize)), "use %zu",
              use);
}

TIMED_TEST(cache, a_forked_child_holds_up_no_munmap_and_has_a_monitor_of_its_own) {
  const Replaceable buffer = replacing::anonymous(kCachedSize);
  std::optional<TestedCache> cache(std::in_place);
  cache->add(buffer);
  const pid_t child = fork();
  if (child == 0) {
    TestedCache own;
    own.add(buffer);
    const bool had_it = own.has(buffer);
    replacing::map(buffer.bytes, buffer.size);
    std::memset(buffer.bytes, 2, buffer.size);
    if (had_it && !own.has(buffer)) raise(SIGSTOP);
    _exit(EXIT_FAILURE);
  }
  int status = 0;
  cr_assert(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
  cr_expect(cache->has(buffer));
  cache.reset();
  replacing::unmap(buffer);
  kill(child, SIGKILL);
}

// The threads keep getting each other's addresses, at times before the event of the unmapping has been read.
TIMED_TEST(cache, threads_that_map_use_and_unmap_never_find_old_pages) {
  TestedCache cache;
  std::atomic<size_t> stale = 0;
  std::atomic<size_t> hits = 0;
  const auto churn = [&](unsigned char first_value) {
    for (size_t round = 0; round < test::unless_slowed<size_t>(5000, 500); ++round) {
      const Replaceable buffer = replacing::anonymous(2 * replacing::kPage);
      const auto value = static_cast<unsigned char>(first_value + round % 64);
      std::memset(buffer.bytes, value, buffer.size);
      stale += cache.has(buffer);
      cache.add(buffer, value);
      if (const auto found = cache.find(bytes_in(buffer)))
        ++(*static_cast<unsigned char*>(found.get()) == value ? hits : stale);
      replacing::unmap(buffer);
    }
  };
  {
    const std::array threads{std::jthread(churn, 0), std::jthread(churn, 64), std::jthread(churn, 128)};
  }
  cr_expect(stale == 0 && hits > 0, "%zu stale, %zu hits", stale.load(), hits.load());
}

}  // namespace tether
