// Flow control: the credit that bounds an endpoint's unexpected messages, as its receiver and senders keep
// it.
//
// Credit is spent while any is left, so one eager message may overdraw it, and the next grant repays that. So
// none is too large for any budget. A streamed one needs credit for all of its bytes.
#pragma once

#include "base/callback.hpp"
#include "base/list.hpp"
#include "base/params.hpp"
#include "wire/frame.hpp"
#include "wire/hello.hpp"

namespace tether {

struct Amount {
  // An eager message of up to this length is smaller than its RTS, and needs no credit for bytes.
  static constexpr size_t kFreeLength = 64;

  static Amount of_eager(size_t length) { return {1, static_cast<int64_t>(length)}; }
  // One with long heads and tails counts as several.
  static Amount of_rts(size_t body_length) { return {1 + static_cast<int64_t>(body_length / 512), 0}; }

  void operator+=(const Amount& other) { *this = {messages + other.messages, bytes + other.bytes}; }
  void operator-=(const Amount& other) { *this = {messages - other.messages, bytes - other.bytes}; }

  int64_t messages = 0;
  int64_t bytes = 0;
};

// What we may still send to one peer.
struct Allowance {
  // False for a frame that no honest peer sends.
  bool add(const CreditFrame& credit);

  Amount left;
  int64_t entries = 0;        // writes and atomics with remote CQ data
  bool headers_only = false;  // when the bytes are spent, no more are on their way
};

class Budget;

// What one peer may still send to us.
class Grant {
 public:
  // `on_due` says that renew() may have something to give.
  Grant(Budget& budget, Callback<> on_due) : budget_(budget), on_due_(on_due) {}

  // From the first link to the end of the session.
  void open();
  void close();

  // Whether there is so much that a message of this cost calls for no renewal.
  bool has_plenty_for(const Amount& cost) const {
    return plenty_.messages > cost.messages && plenty_.bytes > cost.bytes;
  }
  void spend(const Amount& cost) { plenty_ -= cost; }
  // The same for any message. False if the peer had no credit for it.
  bool charge(const Amount& cost) {
    const Amount before = out();
    const bool has_plenty = has_plenty_for(cost);
    spend(cost);
    if (has_plenty) return true;
    fall_due();
    return before.messages > 0 &&
           (before.bytes > 0 || cost.bytes <= static_cast<int64_t>(Amount::kFreeLength));
  }

  bool has_bytes_for(size_t length) const { return std::cmp_greater_equal(out().bytes, length); }

  // The same as charge() for each write or atomic with remote CQ data.
  bool charge_entry() {
    if (--entries_out_ <= entries_low_) fall_due();
    return entries_out_ >= 0;
  }
  // While a message is unexpected. The session may have ended.
  void hold(const Amount& cost);
  void release(const Amount& cost);
  bool holds_any() const { return held_.messages > 0; }

  bool is_due() const { return is_due_; }
  // Tops the credit up as far as the budget allows, with that many entries unread in the completion queue.
  // `send` gives false if the link is full.
  void renew(size_t unread_entries, const std::function<bool(const CreditFrame&)>& send);
  // Whether a budget holds the peer back.
  bool is_spent() const { return starved_hook_.is_linked() && (out().messages <= 0 || out().bytes <= 0); }
  // Nothing says when the queue is read, so such a grant must be made to fall due again later.
  bool lacks_entries() const { return is_open_ && entries_out_ <= 0; }
  void fall_due();

 private:
  friend class Budget;

  // The credit that the peer will have once all frames have arrived.
  Amount out() const { return {low_.messages + plenty_.messages, low_.bytes + plenty_.bytes}; }

  Budget& budget_;
  Callback<> on_due_;
  Amount low_;     // at this level it is renewed
  Amount plenty_;  // above that
  Amount held_;
  int64_t entries_out_ = 0;
  int64_t entries_low_ = 0;
  bool is_open_ = false;
  bool is_due_ = false;
  bool said_headers_only_ = false;
  ListHook starved_hook_;
};

// What an endpoint holds of all its peers' unexpected messages.
class Budget {
 public:
  explicit Budget(const Params& params);

  OpeningCredit opening_credit() const {
    return {static_cast<uint32_t>(reserve_.messages), static_cast<uint32_t>(reserve_.bytes)};
  }
  const Amount& held() const { return held_; }
  const Amount& total() const { return total_; }
  // Each new peer brings a reserve, so peers that come, send and go could otherwise fill any memory.
  bool has_room_for_a_peer() const;
  // `on_holding_back` hears of whatever may call for a larger budget.
  void watch(Callback<> on_holding_back) { on_holding_back_ = on_holding_back; }
  void review() const {
    if (!starved_.empty()) on_holding_back_();
  }
  // For a send that is refused, and a peek that finds nothing. A larger budget may be what they wait for.
  void note_waiting() {
    is_program_waiting_ = true;
    review();
  }
  bool take_is_program_waiting() { return std::exchange(is_program_waiting_, false); }
  // Counts the unexpected messages that have been received.
  uint64_t releases() const { return releases_; }
  // Doubles each budget that is used up, within its limit. They shrink again when most has been received.
  bool can_grow() const { return grown().messages > total_.messages || grown().bytes > total_.bytes; }
  void grow();

 private:
  friend class Grant;

  // The credit that a peer may have out, when we hold `its_held` of its messages.
  Amount room_beside(const Amount& its_held) const;

  int64_t room_for_entries(size_t unread) const;
  Amount grown() const;
  void release(const Amount& cost);
  void wake_starved();

  Amount usual_;
  Amount most_;
  Amount total_;
  uint64_t releases_ = 0;
  Amount reserve_;        // for each peer, whatever the others hold
  Amount most_orphaned_;  // beyond the budget
  Amount held_;
  Amount orphaned_;  // the part of that from sessions that have ended
  int64_t peers_ = 0;
  Callback<> on_holding_back_;
  bool is_program_waiting_ = false;
  List<Grant, &Grant::starved_hook_> starved_;  // that wait for a message to be received
};

}  // namespace tether
