// Both matching queues against a plain list, under seeded random operations.
#include "proto/matcher.hpp"

#include <list>
#include <random>

#include "test/unit/support.hpp"

namespace tether {
namespace {

struct Workload {
  const char* name;
  uint64_t tags;
  uint64_t masks;  // different ignore masks
  size_t longest_queue;
};

constexpr std::array kWorkloads{
    Workload{"short queues", 4, 2, 12},
    Workload{"one class of pattern, many equal tags", 3, 1, 100},
    Workload{"as MPIs match", 200, 3, 300},
    Workload{"more classes than there are indexes", 64, 16, 150},
};

// The reference does not use Pattern::accepts().
bool matches(const Pattern& pattern, const Envelope& envelope) {
  if (pattern.wanted.source != nullptr && pattern.wanted.source != envelope.source) return false;
  return (pattern.wanted.tag | pattern.ignore) == (envelope.tag | pattern.ignore);
}

class Dice {
 public:
  Dice(const Workload& workload, uint64_t seed) : workload_(workload), random_(seed) {}

  uint64_t below(uint64_t limit) { return random_() % limit; }

  // The queue grows to its longest and drains again, over and over.
  bool wants_more(size_t size) {
    if (size == 0 || size >= workload_.longest_queue) growing_ = size == 0;
    return size == 0 || below(10) < (growing_ ? 7U : 1U);
  }

  Envelope envelope() {
    const uint64_t number = below(workload_.tags);
    return {reinterpret_cast<const Source*>(&peers_[below(peers_.size())]), spread(number)};
  }

  Pattern pattern() {
    const uint64_t mask = below(workload_.masks);
    Pattern made{envelope(), mask == 2 ? ~uint64_t{0} << 1 : spread(mask)};
    if (workload_.masks > 1 && below(2) == 0) made.wanted.source = nullptr;
    return made;
  }

  template <class Entries>
  auto one_of(Entries& entries) {
    return std::next(entries.begin(), static_cast<ptrdiff_t>(below(entries.size())));
  }

 private:
  // To both ends of the tag.
  static uint64_t spread(uint64_t number) { return (number & 3) | (number >> 2) << 56; }

  const Workload& workload_;
  std::mt19937_64 random_;
  std::array<uint64_t, 3> peers_{};  // only their addresses count
  bool growing_ = true;
};

constexpr int kSteps = 3000;
constexpr unsigned kSeeds = 4;

void check_posted(const Workload& workload, unsigned seed) {
  Dice dice(workload, seed);
  PostedQueue queue;
  std::list<PostedEntry> reference;
  for (int step = 0; step < kSteps; ++step) {
    if (dice.wants_more(reference.size())) {
      reference.emplace_back().pattern = dice.pattern();
      queue.push(reference.back());
    } else if (dice.below(4) == 0) {
      const auto cancelled = dice.one_of(reference);
      queue.remove(*cancelled);
      reference.erase(cancelled);
    } else {
      const Envelope envelope = dice.envelope();
      auto oldest = reference.begin();
      while (oldest != reference.end() && !matches(oldest->pattern, envelope)) ++oldest;
      const PostedEntry* const expected = oldest != reference.end() ? &*oldest : nullptr;
      PostedEntry* const found = queue.find(envelope);
      cr_assert(found == expected, "%s: seed %u, step %d", workload.name, seed, step);
      if (found == nullptr) continue;
      queue.remove(*found);
      reference.erase(oldest);
    }
  }
}

void check_unexpected(const Workload& workload, unsigned seed) {
  Dice dice(workload, seed);
  UnexpectedQueue queue;
  std::list<UnexpectedEntry> reference;
  for (int step = 0; step < kSteps; ++step) {
    if (dice.wants_more(reference.size())) {
      reference.emplace_back().envelope = dice.envelope();
      queue.push(reference.back());
      continue;
    }
    Pattern pattern = dice.pattern();
    if (dice.below(2) == 0) pattern.wanted.tag = dice.one_of(reference)->envelope.tag;
    auto oldest = reference.begin();
    while (oldest != reference.end() && !matches(pattern, oldest->envelope)) ++oldest;
    const UnexpectedEntry* const expected = oldest != reference.end() ? &*oldest : nullptr;
    cr_assert(queue.find(pattern) == expected, "%s: seed %u, step %d", workload.name, seed, step);
    if (expected == nullptr || dice.below(5) == 0) continue;  // a peek leaves it there
    queue.remove(*oldest);
    reference.erase(oldest);
  }
}

}  // namespace

TIMED_TEST(matcher, a_message_takes_the_oldest_receive_that_accepts_it) {
  for (const Workload& workload : kWorkloads) {
    for (unsigned seed = 1; seed <= kSeeds; ++seed) check_posted(workload, seed);
  }
}

TIMED_TEST(matcher, a_receive_finds_the_oldest_message_that_it_accepts) {
  for (const Workload& workload : kWorkloads) {
    for (unsigned seed = 1; seed <= kSeeds; ++seed) check_unexpected(workload, seed);
  }
}

}  // namespace tether
