// The ordered stream of requests to one peer, from the application's call to their completion.
#pragma once

#include "engine/fetcher.hpp"
#include "engine/loans.hpp"
#include "engine/offers.hpp"
#include "link/shm/ring.hpp"

namespace tether {

class SendQueue {
 public:
  SendQueue(Channel& channel, Offers& offers, Fetcher& fetcher)
      : channel_(channel), offers_(offers), fetcher_(fetcher) {}

  // A message. FI_EAGAIN has no side effect.
  Status send(const SendArguments& arguments);
  // The same for one that is complete once it lies in a shared-memory ring, and that the caller reports.
  // False, with no side effect, if it cannot go there now.
  [[gnu::always_inline]] bool send_in_ring(uint8_t flags, uint64_t tag, uint64_t data, Bytes payload) {
    if (ring_ == nullptr || !may_send_at_once(payload.size()) ||
        !ring_->write_eager(flags, tag, data, payload))
      return false;
    ++channel_.statistics().frames;
    count_eager_message(payload.size());
    return true;
  }
  // As send(), for any kind of request.
  Status enqueue(const SendArguments& arguments);

  // Only a request that the link has not seen can be cancelled.
  void cancel(Send& send);

  void on_connected(OpeningCredit credit);
  void on_link();
  void on_interrupted() { direct_below_ = 0; }
  void end_loans() { loans_.end(); }
  void flush();
  // False for frames that no honest peer sends.
  bool on_answer(const AnswerFrame& answer, Bytes body);
  bool on_credit(const CreditFrame& credit);

  const Session& session() const { return channel_.session(); }
  bool belongs_to(const Resources& endpoint) const { return &channel_.resources() == &endpoint; }
  // The requests that only this side has.
  size_t owed() const { return counts_[Send::kQueued] + counts_[Send::kHeld] + counts_[Send::kParked]; }
  bool is_idle() const { return owed() + in_flight() == 0; }
  // The requests that have left, and that no answer has covered.
  uint64_t unconfirmed() const { return sent_ - confirmed_; }

  // For a closing endpoint: takes no more, and cancels all but rendezvous and what the application may take
  // for done.
  void close();
  // For a closing peer: takes no more, and fails what is not a rendezvous.
  void on_peer_closing();
  void fail_all(Status status);
  // Takes over the queue of a session that never connected.
  void adopt(SendQueue& other);

 private:
  friend struct Send;
  using Sends = List<Send, &Send::hook>;
  enum class Way { kWait, kFrame, kRendezvous };

  bool may_send_at_once(size_t length) const {
    return length < direct_below_ && allowance_.left.messages > 0 && allowance_.left.bytes > 0;
  }
  void count_sent(Send& send);
  void count_eager_message(size_t length) {
    ++sent_;
    allowance_.left -= Amount::of_eager(length);
    ++channel_.statistics().eager;
    channel_.statistics().bytes += length;
  }

  Status refuse(const SendArguments& arguments, Status cause);
  bool must_wait(const Send& access) const;
  bool has_room_for(const SendArguments& arguments) const;
  template <class Request>
  bool is_long(const Request& request) const;
  template <class Request>
  Way way_of(const Request& request) const;
  bool flush_queue();
  bool transmit(Send& send, Way way);
  bool transmit_frame(Send& send);
  bool transmit_start(Send& send);
  bool on_reply(Send& send, const AnswerFrame& answer, Bytes body);
  void move(Send& send, Send::Stage stage);
  void finish(Send& send, Status status);
  void release(Send& send);
  void complete(const Report& report, Status status) const;

  size_t unfinished_transfers() const { return counts_[Send::kAccessing] + counts_[Send::kOffered]; }
  size_t in_flight() const {
    return counts_[Send::kAwaiting] + unfinished_transfers() + counts_[Send::kParked];
  }

  Channel& channel_;
  Offers& offers_;
  Fetcher& fetcher_;
  size_t direct_below_ = 0;     // 0 while there is no link, or anything is queued
  RingWriter* ring_ = nullptr;  // of the latest link
  CompletionLevel level_on_acceptance_ = CompletionLevel::kInject;
  Allowance allowance_;
  uint64_t sent_ = 0;
  uint64_t confirmed_ = 0;
  Loans loans_{channel_};
  Sends queued_;
  Sends held_;  // older than all that are queued
  Sends awaiting_;
  std::array<uint32_t, Send::kStages> counts_{};
  size_t offered_copies_ = 0;  // bytes
  bool closing_ = false;
  bool is_peer_closing_ = false;
};

}  // namespace tether
