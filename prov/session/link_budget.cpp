// Keeps an endpoint's links within FI_TETHER_MAX_LINKS, and those of the process within its descriptors.
#include "session/link_budget.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <map>

namespace tether {

using namespace std::chrono_literals;

// An endpoint may have this many, however many descriptors the rest of the process holds, until they run out.
constexpr ptrdiff_t kFewestSeats = 16;
constexpr ptrdiff_t kMostSpareSeats = 32;
// A link that is still closing after this long waits for a peer that does not read.
constexpr Duration kLeavingPatience = 2s;
constexpr Duration kLoweredLimitLife = 10s;
// An endpoint that holds many descriptors looks this often whether another of the process needs some.
constexpr Duration kLookAtOthersPeriod = 500ms;

void LinkBudget::Seat::take(Use use, bool has_descriptor) {
  if (use == Use::kNone && use_ == Use::kNone) return;
  budget_.count(*this, -1);
  hook_.unlink();
  use_ = use;
  has_descriptor_ = has_descriptor;
  since_ = now();
  budget_.count(*this, 1);
  if (use == Use::kInLine) budget_.line_.push_back(*this);
  if (use >= Use::kCall) budget_.seated_.push_back(*this);
  if (budget_.line_.empty() && (use != Use::kLink || budget_.excess() <= 0))
    return budget_.look_again_if_many();
  budget_.balance_.cancel();
  budget_.loop_.soon(budget_.balance_);
}

void LinkBudget::look_again_if_many() {
  if (descriptors_ > kFewestSeats && !params_.max_links && !balance_.pending() &&
      std::cmp_greater(descriptors_, descriptor_limit() / 8))
    loop_.at(now() + kLookAtOthersPeriod, balance_);
}

bool LinkBudget::Seat::take_for_call() {
  if (use_ == Use::kNone) {
    const bool has_room = budget_.line_.empty() && budget_.excess() < 0;
    take(has_room ? Use::kCall : Use::kInLine, has_room);
  }
  return use_ != Use::kInLine;
}

void LinkBudget::count(const Seat& seat, ptrdiff_t change) {
  const ptrdiff_t descriptors = seat.has_descriptor_ ? change : 0;
  descriptors_of_process.fetch_add(descriptors, std::memory_order_relaxed);
  if (seat.use_ == Seat::Use::kPinned) pinned_of_process.fetch_add(descriptors, std::memory_order_relaxed);
  if (seat.use_ == Seat::Use::kInLine) {
    in_line_ += change;
    in_line_of_process.fetch_add(change, std::memory_order_relaxed);
  }
  if (seat.use_ == Seat::Use::kLeaving) leaving_ += change;
  if (seat.use_ < Seat::Use::kCall) return;
  seats_ += change;
  descriptors_ += descriptors;
}

// A quarter is left to the program. If that takes more, the lowest free number shows it before they run out.
ptrdiff_t LinkBudget::descriptor_share() {
  const auto all = static_cast<ptrdiff_t>(descriptor_limit());
  if (now() >= lowered_until_) {
    const Fd lowest_free(eventfd(0, EFD_CLOEXEC));
    if (lowest_free.valid() && lowest_free.get() < all - all / 8) return all - all / 4;
    lowered_limit_ =
        descriptors_of_process.load(std::memory_order_relaxed) - (lowest_free.valid() ? 0 : all / 8);
    lowered_fewest_ = kFewestSeats;
    lowered_until_ = now() + kLoweredLimitLife;
  }
  return std::min(lowered_limit_, all - all / 4);
}

ptrdiff_t LinkBudget::excess_of_links(ptrdiff_t most_waiting) const {
  return seats_ + std::min(in_line_, most_waiting) -
         static_cast<ptrdiff_t>(params_.max_links.value_or(device_limit_));
}

ptrdiff_t LinkBudget::excess_of_descriptors(ptrdiff_t most_waiting) {
  if (params_.max_links) return PTRDIFF_MIN;
  const ptrdiff_t above_fewest = descriptors_ + std::min(in_line_, most_waiting) -
                                 (now() < lowered_until_ ? lowered_fewest_ : kFewestSeats);
  if (above_fewest < 0) return above_fewest;
  const ptrdiff_t waiting = std::min(in_line_of_process.load(std::memory_order_relaxed), most_waiting);
  return std::min(above_fewest,
                  descriptors_of_process.load(std::memory_order_relaxed) + waiting - descriptor_share());
}

ptrdiff_t LinkBudget::spare() const { return std::clamp<ptrdiff_t>(seats_ / 8, 1, kMostSpareSeats); }

bool LinkBudget::has_room_to_pin() {
  const ptrdiff_t pinned = pinned_of_process.load(std::memory_order_relaxed);
  return pinned < 4 * kFewestSeats || pinned < descriptor_share() - 2 * kFewestSeats;
}

// The call holds a seat without a descriptor, so the limit goes below the seats that are taken.
void LinkBudget::on_shortage() {
  if (Fd(eventfd(0, EFD_CLOEXEC)).valid()) return;
  lowered_limit_ = descriptors_of_process.load(std::memory_order_relaxed) - 1;
  lowered_fewest_ = std::clamp<ptrdiff_t>(descriptors_ - 1, 1, kFewestSeats);
  lowered_until_ = now() + kLoweredLimitLife;
  loop_.soon(balance_);
}

void LinkBudget::balance() {
  while (!line_.empty() && excess() < 0) {
    Seat& next = line_.front();
    next.take(Seat::Use::kCall, true);
    next.tenant_.take_turn();
  }
  const ptrdiff_t wanted = excess(4 * spare());
  if (wanted <= 0) return look_again_if_many();
  loop_.at(now() + pause_, balance_);  // first, since evicting needs memory
  pause_ = evict(wanted - leaving_) ? 1ms : std::clamp<Duration>(2 * pause_, 1ms, 20ms);
}

// False if nobody gives way.
bool LinkBudget::evict(ptrdiff_t wanted) {
  const bool lacks_only_descriptors = excess_of_links(in_line_) <= 0;
  std::multimap<Reluctance, Seat*> candidates;
  for (Seat& seat : seated_) {
    const Duration seated_for = now() - seat.since_;
    if (seat.use_ == Seat::Use::kLeaving) {
      if (seated_for >= kLeavingPatience) seat.tenant_.give_way();
    } else if (wanted > 0 && (seat.has_descriptor_ || !lacks_only_descriptors)) {
      if (const auto reluctance = seat.tenant_.reluctance(seated_for)) candidates.emplace(*reluctance, &seat);
    }
  }
  for (const auto& [reluctance, seat] : candidates) {
    if (wanted-- == 0) break;
    seat->take(Seat::Use::kLeaving, seat->has_descriptor_);
    seat->tenant_.give_way();
  }
  return !candidates.empty();
}

}  // namespace tether
