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

RingPoller::Member::Member(RingPoller& poller, RingReader& ring, RingWriter& out, Callback<> drain,
                           Callback<> on_room)
    : poller_(poller), ring_(ring), out_(out), drain_(drain), on_room_(on_room) {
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
  if (hot_) poller_.hot_.erase(std::ranges::find(poller_.hot_, this));
  if (--poller_.members_ == 0) EventLoop::remove(poller_);
}

void RingPoller::Member::await_room() {
  if (blocked_hook_.is_linked()) return;
  blocked_at_ = out_.consumed();
  poller_.blocked_.push_back(*this);
  poller_.loop_.stir();
}

void RingPoller::poll() {
  for (Member* member : hot_) {
    if (!member->ring_.ready()) continue;
    member->idle_ticks_ = 0;
    member->drain_();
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
      if (is_lively && hot_.size() < kMostHot && drowsy_ticks_ == 0) heat(member);
      member.drain_();
      if (!member.hot_ && member.ring_.ready()) assume_rung(member);
    }
  }
}

void RingPoller::heat(Member& member) {
  hot_.push_back(&member);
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
  for (size_t i = hot_.size(); i-- > 0;) {
    Member& member = *hot_[i];
    if (++member.idle_ticks_ < kIdleTicksBeforeBell) continue;
    hot_.erase(hot_.begin() + static_cast<ptrdiff_t>(i));
    cool(member);
  }
}

Time RingPoller::prepare_to_sleep() {
  drowsy_ticks_ = kDrowsyTicks;
  for (Member* member : hot_) cool(*member);
  hot_.clear();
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
