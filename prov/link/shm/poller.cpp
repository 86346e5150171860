// Decides which rings to look at: the few that are hot on every poll, the rest when they ring the doorbell.
//
// A writer has no fence between its stamp and its look at the bell, so it may miss a bell that is being
// set. For a whole tick after that, far longer than a store takes to arrive, the bell counts as rung.
#include "link/shm/poller.hpp"

#include <bit>

namespace tether {

using namespace std::chrono_literals;

// That is one whole tick. Idle rings cost every poll, and keep busy ones out.
constexpr uint32_t kIdleTicksBeforeBell = 2;
// An endpoint that sleeps often leaves its bells set, and so has no missed bell to allow for.
constexpr uint32_t kDrowsyTicks = 4;

// With as many pooled records in one poll, the other rings have waited long enough.
constexpr uint32_t kPooledRecordsPerPoll = 64;

template <class Leaves>
void RingPoller::remove_hot_if(Leaves leaves) {
  for (Member** place = &first_hot_; *place != nullptr;) {
    Member& member = **place;
    if (leaves(member)) {
      *place = member.next_hot_;
      --hot_count_;
    } else {
      place = &member.next_hot_;
    }
  }
}

RingPoller::Member::Member(RingPoller& poller, const RingReader& ring, RingWriter& out, FrameSink& sink,
                           Callback<> on_pooled, Callback<> on_room)
    : ring_(ring), sink_(sink), poller_(poller), out_(out), on_pooled_(on_pooled), on_room_(on_room) {
  const size_t index = poller.next_bell_++ % kBells;
  bell_ = uint64_t{1} << index;
  poller.by_bell_[index].push_back(*this);
  if (poller.members_++ == 0) poller.loop_.add(poller);
  poller.cool(*this);
}

// Its writer may go on, and can wake nobody any more. So it must not ring a bell that another writer has too.
RingPoller::Member::~Member() {
  ring_.set_bell(0);
  poller_.assume_rung(*this);
  if (hot_) poller_.remove_hot_if([this](const Member& member) { return &member == this; });
  if (--poller_.members_ == 0) EventLoop::remove(poller_);
}

void RingPoller::Member::await_room() {
  if (blocked_hook_.is_linked()) return;
  blocked_at_ = out_.consumed();
  poller_.blocked_.push_back(*this);
  poller_.loop_.stir();
}

void RingPoller::Member::drain() {
  do {
    const uint32_t length = ring_.length_if(RecordKind::kFrame);
    if (length > kLongestRecord) [[unlikely]]
      return drain_pooled();
    sink_.on_frame(ring_.take(length));
    if (ring_.owes_batch()) [[unlikely]]
      return ring_.publish();
  } while (ring_.ready());
}

// It takes the plain frames among them too.
[[gnu::noinline]] void RingPoller::Member::drain_pooled() {
  for (uint32_t left = kPooledRecordsPerPoll; left > 0 && ring_.ready(); --left) {
    const uint32_t length = ring_.length_if(RecordKind::kFrame);
    length <= kLongestRecord ? sink_.on_frame(ring_.take(length)) : on_pooled_();
    // The writer may be waiting for the chunk.
    if (length > kLongestRecord || ring_.owes_batch()) ring_.publish();
  }
}

[[gnu::flatten]] void RingPoller::poll() {
  for (Member* member = first_hot_; member != nullptr; member = member->next_hot_) {
    if (!member->ring_.ready()) continue;
    member->idle_ticks_ = 0;
    member->drain();
  }
  if ((doorbell_.load(std::memory_order_relaxed) | assumed_) != 0) [[unlikely]]
    answer_doorbell();
  if (!blocked_.empty()) [[unlikely]]
    look_for_room();
}

void RingPoller::look_for_room() {
  decltype(blocked_) waiting;
  waiting.swap(blocked_);
  while (!waiting.empty()) {
    Member& member = waiting.front();
    waiting.pop_front();
    if (member.out_.refresh_consumed() == member.blocked_at_) {
      blocked_.push_back(member);
    } else {
      member.on_room_();
    }
  }
}

void RingPoller::answer_doorbell() {
  uint64_t bells = assumed_;
  // Acquire: pairs with RingWriter::publish().
  if (doorbell_.load(std::memory_order_relaxed) != 0)
    bells |= doorbell_.exchange(0, std::memory_order_acquire);
  for (bells &= ~kAsleep; bells != 0; bells &= bells - 1) {
    for (Member& member : by_bell_[static_cast<size_t>(std::countr_zero(bells))]) {
      if (member.hot_ || !member.ring_.ready()) continue;
      // A peer that speaks once would only keep a busy one out.
      const bool is_lively = std::exchange(member.rung_at_, ticks_) == ticks_;
      if (is_lively && hot_count_ < kMostHot && drowsy_ticks_ == 0) heat(member);
      member.drain();
      if (!member.hot_ && member.ring_.ready()) assume_rung(member);
    }
  }
}

void RingPoller::heat(Member& member) {
  member.next_hot_ = std::exchange(first_hot_, &member);
  ++hot_count_;
  member.hot_ = true;
  member.idle_ticks_ = 0;
  member.ring_.set_bell(0);
}

void RingPoller::cool(Member& member) {
  member.hot_ = false;
  member.ring_.set_bell(member.bell_);
  assume_rung(member);
}

void RingPoller::assume_rung(const Member& member) {
  assumed_ |= member.bell_;
  assumed_lately_ |= member.bell_;
}

void RingPoller::tick() {
  answer_doorbell();  // a last look for the bells that expire now, however long ago the previous poll was
  assumed_ = std::exchange(assumed_lately_, 0);
  ++ticks_;
  if (drowsy_ticks_ > 0) --drowsy_ticks_;
  remove_hot_if([this](Member& member) {
    if (++member.idle_ticks_ >= kIdleTicksBeforeBell) cool(member);
    return !member.hot_;
  });
}

Time RingPoller::prepare_to_sleep() {
  drowsy_ticks_ = kDrowsyTicks;
  remove_hot_if([this](Member& member) {
    cool(member);
    return true;
  });
  // Sequentially consistent: it races with the writers' fetch_or, and orders the bells before the looks
  // below.
  if ((doorbell_.fetch_or(kAsleep) & ~kAsleep) != 0) return kAtOnce;
  for (Member& member : blocked_) {
    if (!member.out_.sleep_while(member.blocked_at_)) return kAtOnce;
  }
  for (uint64_t bells = assumed_; bells != 0; bells &= bells - 1) {
    for (const Member& member : by_bell_[static_cast<size_t>(std::countr_zero(bells))]) {
      if (member.ring_.ready()) return kAtOnce;
    }
  }
  return assumed_ != 0 ? now() + 2ms : kNever;
}

}  // namespace tether
