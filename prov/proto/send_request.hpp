// The one record of a send, write, read or atomic, and what becomes of those that go to one peer: they wait
// for answers, and are completed.
#pragma once

#include <variant>

#include "proto/completion.hpp"
#include "proto/flow.hpp"
#include "proto/rendezvous/receiver.hpp"

namespace tether {

class SendRequests;

// When a send may be reported. A rendezvous is reported at its FIN, which meets every level.
enum class CompletionLevel : uint8_t { kInject, kTransmit, kDelivery, kMatch };

// A request as the program describes it. Nothing in it outlives the call.
struct SendArguments {
  // For a slow path. Made field by field, it lets the compiler keep the original in registers.
  [[gnu::always_inline]] SendArguments copy() const {
    return {{header.type, header.flags, 0, 0, 0, {}, header.tag, header.data},
            iov,
            length,
            {report.context, report.flags, report.on_success},
            level,
            inject,
            fence,
            {},
            {},
            descs};
  }
  MessageHeader header;  // of its eager frame; it may become that of an RTS
  Iov iov;
  size_t length;
  Report report;
  CompletionLevel level = CompletionLevel::kDelivery;
  bool inject = false;  // the buffer is the caller's again on return
  bool fence = false;   // it waits until every earlier request to its peer is complete
  std::span<const RemoteRange> ranges = {};
  Iov results = {};
  Descs descs = {};  // of `iov`, or of a read's `results`
};

// A read or write while the lane has its parts.
struct DirectTransfer {
  size_t outstanding = 0;
  bool has_failed = false;
};

// A message that is complete within its call needs none.
struct SendRequest {
  enum Stage {
    kQueued,
    kHeld,       // a message without credit, which other requests may pass
    kLent,       // a message whose buffer the stream uses until the next poll
    kStreaming,  // a streamed message with pieces left to send. Nothing else leaves meanwhile.
    kAwaiting,   // an answer
    kAccessing,  // a read or write by rendezvous
    kDirect,     // a read or write that the NIC does alone
    kRtsSent,    // a message by rendezvous
    kParked,     // the same, and the program takes it for sent
    kCancelled,  // a rendezvous that closing has reported, and that the peer may still ask for
    kStages
  };

  struct Context {
    using type = const void*;
    const void* operator()(const SendRequest& request) const { return request.report.context; }
  };

  SendRequest(SendRequests& its_owner, const SendArguments& arguments, CompletionQueue* queue);
  bool expects_data() const { return header.expects_data(); }
  // For when the payload is still needed after the call has returned.
  void copy_if_injected();
  void finish(Status status);
  void on_direct_part(Status status);

  SendRequests* owner;
  Stage stage = kQueued;
  ListHook hook;  // in its owner's list for that stage
  MessageHeader header;
  RemoteRanges ranges;
  IovCopy iov;
  size_t length;
  IovCopy results;
  DescsCopy descs;
  Report report;
  CompletionLevel level;
  bool inject;
  bool fence;
  Reservation room;
  std::unique_ptr<std::byte[]> copy;
  TreeHook cancel_hook;   // while it can be cancelled
  uint64_t sequence = 0;  // among the requests to its peer, once it is sent
  std::variant<std::monostate, OutgoingTransfer, IncomingTransfer, DirectTransfer> transfer;
};

// What the send queues of an endpoint's peers have in common.
struct TransmitContext {
  Pool<SendRequest>& pool;  // its worker's, like the next
  const RegionTable& regions;
  const Completers& completers;
  Budget& budget;
  Tree<SendRequest, &SendRequest::cancel_hook, SendRequest::Context> cancellable = {};
  bool has_warned_of_copies = false;
};

class SendRequests {
 public:
  using Stage = SendRequest::Stage;
  using Requests = List<SendRequest, &SendRequest::hook>;
  // A later state takes the place of an earlier one.
  enum class State { kOpen, kPeerClosing, kClosing };

  // `on_change` says that a request which waits to be sent may be free to go, or that closing may be done.
  SendRequests(Session& session, TransmitContext& context, RendezvousReceiver& receiver, Callback<> on_change)
      : session_(session), context_(context), receiver_(receiver), on_change_(on_change) {}

  State state() const { return state_; }
  void enter(State state) { state_ = std::max(state_, state); }
  // Oldest first.
  Requests& in(Stage stage) { return requests_[stage]; }
  template <class... Stages>
  size_t count(Stages... stages) const {
    return (counts_[stages] + ...);
  }
  // The bytes of injects that are kept for a rendezvous.
  size_t copied_bytes() const { return copied_bytes_; }
  // The requests that have left, and that no answer has covered.
  uint64_t unconfirmed() const { return sent_ - confirmed_; }

  // After this, the next add() cannot fail.
  void make_room_for(const SendArguments& arguments) {
    context_.pool.make_room();
    const Reservation grows_the_queue(context_.completers.of(arguments.report.flags).queue);
  }
  SendRequest& add(const SendArguments& arguments);
  // For each request that leaves, whether it has a record or not. Gives its number.
  uint64_t count_sent() { return ++sent_; }
  void move(SendRequest& request, Stage stage);
  // Takes over the requests of a session that never connected.
  void adopt(SendRequests& other);

  // False for an answer that no honest peer sends.
  bool on_answer(const AnswerFrame& answer, Bytes body);
  // For a direct access that has failed.
  void try_again(SendRequest& request);
  // Completes the lent messages. The stream copies those that it still needs.
  void end_loans();
  // Only a request that has yet to leave can be cancelled.
  void cancel(SendRequest& request);
  void finish(SendRequest& request, Status status);
  // Without a completion.
  void release(SendRequest& request);
  void complete(const Report& report, Status status) const;

 private:
  bool on_reply(SendRequest& request, const AnswerFrame& answer, Bytes body);
  void leave_stage(SendRequest& request);

  uint64_t sent_ = 0;
  uint64_t confirmed_ = 0;
  Session& session_;
  TransmitContext& context_;
  RendezvousReceiver& receiver_;
  Callback<> on_change_;
  State state_ = State::kOpen;
  std::array<Requests, SendRequest::kStages> requests_;
  std::array<size_t, SendRequest::kStages> counts_{};
  size_t copied_bytes_ = 0;
  Task end_loans_{Callback<>::to<&SendRequests::end_loans>(this)};
};

// The loan of every eager or streamed message. No transfer has this id.
inline constexpr Loan kEagerLoan = UINT64_MAX;

}  // namespace tether
