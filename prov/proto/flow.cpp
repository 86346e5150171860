// Flow control: the credit that bounds an endpoint's unexpected messages, as its receiver and senders keep
// it.
#include "proto/flow.hpp"

namespace tether {

// That peers which have gone may leave behind, beyond the budget.
constexpr int64_t kMostOrphanedReserves = 256;
// Far above any budget, and far below an overflow.
constexpr int64_t kMostCredit = int64_t{1} << 48;

bool Allowance::add(const CreditFrame& credit) {
  if (std::max(credit.messages, credit.bytes) > kMostCredit ||
      std::max({left.messages, left.bytes, entries}) > kMostCredit)
    return false;
  left += {static_cast<int64_t>(credit.messages), static_cast<int64_t>(credit.bytes)};
  entries += credit.entries;
  headers_only = credit.headers_only != 0;
  return true;
}

Budget::Budget(const Params& params)
    : usual_{static_cast<int64_t>(params.unexpected_messages), static_cast<int64_t>(params.unexpected_bytes)},
      most_{static_cast<int64_t>(params.most_unexpected_messages),
            static_cast<int64_t>(params.most_unexpected_bytes)},
      total_(usual_),
      reserve_{std::min(total_.messages, static_cast<int64_t>(params.reserve_messages)),
               std::min(total_.bytes, static_cast<int64_t>(params.reserve_bytes))},
      most_orphaned_{kMostOrphanedReserves * reserve_.messages,
                     kMostOrphanedReserves * static_cast<int64_t>(params.reserve_bytes)} {}

// Credit that is out is not set against the budget, or idle peers would hoard it. Each gets a share instead.
Amount Budget::room_beside(const Amount& its_held) const {
  const auto room = [&](int64_t Amount::* kind) {
    const int64_t share = std::max(total_.*kind / (4 * peers_), reserve_.*kind);
    return std::max(
        {std::min(share, total_.*kind - held_.*kind), reserve_.*kind - its_held.*kind, int64_t{0}});
  };
  return {room(&Amount::messages), room(&Amount::bytes)};
}

// A completion queue may have as many entries unread as there may be unexpected messages.
int64_t Budget::room_for_entries(size_t unread) const {
  return std::cmp_less(unread, usual_.messages) ? std::max(usual_.messages / (4 * peers_), reserve_.messages)
                                                : 0;
}

Amount Budget::grown() const {
  const auto next = [&](int64_t Amount::* kind) {
    return held_.*kind < total_.*kind ? total_.*kind
                                      : std::max(total_.*kind, std::min(2 * total_.*kind, most_.*kind));
  };
  return {next(&Amount::messages), next(&Amount::bytes)};
}

void Budget::grow() {
  total_ = grown();
  wake_starved();
}

void Budget::release(const Amount& cost) {
  held_ -= cost;
  ++releases_;
  if (2 * held_.messages <= usual_.messages && 2 * held_.bytes <= usual_.bytes) total_ = usual_;
  wake_starved();
}

void Budget::wake_starved() {
  starved_.clear_and_dispose([](Grant* grant) { grant->fall_due(); });
}

bool Budget::has_room_for_a_peer() const {
  return orphaned_.messages <= total_.messages + most_orphaned_.messages &&
         orphaned_.bytes <= total_.bytes + most_orphaned_.bytes;
}

void Grant::open() {
  is_open_ = is_due_ = true;
  ++budget_.peers_;
  low_ = {};
  plenty_ = budget_.reserve_;
  entries_out_ = plenty_.messages;
}

void Grant::close() {
  if (!std::exchange(is_open_, false)) return;
  --budget_.peers_;
  budget_.orphaned_ += held_;
  starved_hook_.unlink();
}

void Grant::fall_due() {
  if (!std::exchange(is_due_, true)) on_due_();
}

void Grant::hold(const Amount& cost) {
  held_ += cost;
  budget_.held_ += cost;
}

void Grant::release(const Amount& cost) {
  held_ -= cost;
  if (!is_open_) budget_.orphaned_ -= cost;
  budget_.release(cost);
}

void Grant::renew(size_t unread_entries, const std::function<bool(const CreditFrame&)>& send) {
  const Amount room = budget_.room_beside(held_);
  const auto lack = [&](int64_t Amount::* kind) {
    return room.*kind > 0 ? std::max<int64_t>(room.*kind - out().*kind, 0) : 0;
  };
  const Amount more{lack(&Amount::messages), lack(&Amount::bytes)};
  const bool headers_only = room.bytes == 0;
  const int64_t entries_room = budget_.room_for_entries(unread_entries);
  const int64_t more_entries = std::max<int64_t>(entries_room - entries_out_, 0);
  const bool is_news =
      more.messages > 0 || more.bytes > 0 || more_entries > 0 || headers_only != said_headers_only_;
  if (is_news && !send({.headers_only = static_cast<uint8_t>(headers_only),
                        .entries = static_cast<uint32_t>(more_entries),
                        .messages = static_cast<uint64_t>(more.messages),
                        .bytes = static_cast<uint64_t>(more.bytes)}))
    return;
  is_due_ = false;
  said_headers_only_ = headers_only;
  plenty_ = out();
  plenty_ += more;
  entries_out_ += more_entries;
  entries_low_ = entries_room / 2;
  low_ = {room.messages / 2, room.bytes / 2};
  plenty_ -= low_;
  starved_hook_.unlink();
  if (room.messages == 0 || room.bytes == 0) budget_.starved_.push_back(*this);
}

}  // namespace tether
