// The ordered stream of messages to one peer: eager frames and rendezvous starts, and their acks.
#pragma once

#include "engine/offers.hpp"

namespace tether {

class Outbox {
 public:
  Outbox(Channel& channel, Offers& offers) : channel_(channel), offers_(offers) {}

  // FI_EAGAIN has no side effect.
  Status send(const SendArguments& arguments) {
    // Closed (no length is below 0) while there is no link, or anything is queued.
    if (arguments.length < direct_below_ && arguments.level <= level_on_acceptance_) [[likely]] {
      const Posted posted = send_eager(arguments.header, arguments.iov, arguments.length);
      if (posted == Posted::kAccepted) [[likely]] {
        channel_.resources().transmit.write(arguments.report);
        return {};
      }
      // The caller's retry costs less than a copy; but a stream of bulk would keep it out for long.
      if (posted == Posted::kBusy && arguments.inject && !offers_.has_pulls()) return Status(FI_EAGAIN);
    }
    return enqueue(arguments);
  }

  // Only a send that the link has not seen can be cancelled.
  bool cancel(const void* context);

  void on_connected();
  // True when nothing is queued any longer.
  bool flush();
  // False for a count that no honest peer sends.
  bool on_ack(uint64_t accepted);
  bool has_queued() const { return !queued_.empty(); }
  size_t queued() const { return queued_count_; }

  // For a closing endpoint: keeps only the sends that the application may take for done.
  void drop_unreported();
  // Without `loud`, only sends that asked for a completion are reported.
  void fail_all(Status status, bool loud);
  // Takes over the queue of a session that never connected.
  void adopt(Outbox& other);

 private:
  Posted send_eager(const MessageHeader& header, Iov iov, size_t length) {
    const Posted posted = channel_.send(bytes_of(header), iov);
    if (posted == Posted::kAccepted) {
      ++sent_;
      ++channel_.statistics().eager;
      channel_.statistics().bytes += length;
    }
    return posted;
  }

  Status enqueue(const SendArguments& arguments);
  Status refuse_for_ended_peer(const SendArguments& arguments);
  bool transmit(Send& send);
  void finish(Send& send, Status status);
  void unqueue(Send& send, Status status);
  void restart();

  Channel& channel_;
  Offers& offers_;
  size_t eager_max_ = 0;
  size_t direct_below_ = 0;
  CompletionLevel level_on_acceptance_ = CompletionLevel::kInject;
  uint64_t sent_ = 0;
  List<Send, &Send::hook> queued_;
  size_t queued_count_ = 0;
  List<Send, &Send::hook> awaiting_ack_;
};

}  // namespace tether
