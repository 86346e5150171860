// The ordered stream of requests to one peer, from the application's call to their completion.
#pragma once

#include "engine/fetcher.hpp"
#include "engine/offers.hpp"

namespace tether {

// Requests to one peer that are queued or await an answer. With injects of 4 KiB, that is 4 MiB.
inline constexpr size_t kMostPending = 1024;

class Outbox {
 public:
  Outbox(Channel& channel, Offers& offers, Fetcher& fetcher)
      : channel_(channel), offers_(offers), fetcher_(fetcher) {}

  // FI_EAGAIN has no side effect.
  Status send(const SendArguments& arguments) {
    // Closed (no length is below 0) while there is no link, or anything is queued.
    if (arguments.length < direct_below_ && arguments.level <= level_on_acceptance_ && !arguments.fence)
        [[likely]] {
      const Posted posted = channel_.send(bytes_of(arguments.header), arguments.iov);
      if (posted == Posted::kAccepted) [[likely]] {
        ++sent_;
        ++channel_.statistics().eager;
        channel_.statistics().bytes += arguments.length;
        channel_.resources().completers.send.write(arguments.report);
        return {};
      }
      // The caller's retry costs less than a copy; but a stream of bulk would keep it out for long.
      if (posted == Posted::kBusy && arguments.inject && !offers_.has_pulls()) return Status(FI_EAGAIN);
    }
    return enqueue(arguments);
  }
  // The same, for any kind of request.
  Status enqueue(const SendArguments& arguments);

  // Only a request that the link has not seen can be cancelled.
  bool cancel(const void* context);

  void on_connected();
  // True when nothing is queued any longer.
  bool flush();
  // False for an answer that no honest peer sends.
  bool on_answer(const AnswerFrame& answer, Bytes body);
  size_t queued() const { return queued_count_; }

  // For a closing endpoint: takes no more, and keeps only what the application may take for done.
  void close();
  void fail_all(Status status);
  // Takes over the queue of a session that never connected.
  void adopt(Outbox& other);

 private:
  friend struct Send;

  Status refuse_for_ended_peer(const SendArguments& arguments);
  bool transmit(Send& send);
  bool transmit_start(Send& send, MessageHeader header);
  bool on_reply(Send& send, const AnswerFrame& answer, Bytes body);
  Send& take_awaiting();
  void finish(Send& send, Status status);
  void complete(const Report& report, Status status) const;

  Channel& channel_;
  Offers& offers_;
  Fetcher& fetcher_;
  size_t direct_below_ = 0;
  CompletionLevel level_on_acceptance_ = CompletionLevel::kInject;
  uint64_t sent_ = 0;
  List<Send, &Send::hook> queued_;
  List<Send, &Send::hook> awaiting_;  // an answer
  size_t queued_count_ = 0;
  size_t awaiting_count_ = 0;
  size_t in_flight_ = 0;  // sent, and not complete
  bool closing_ = false;
};

}  // namespace tether
