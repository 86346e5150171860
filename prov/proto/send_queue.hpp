// Puts the requests to one peer in order, and sends each by its protocol when credit, fences and the stream
// allow.
#pragma once

#include "proto/direct/initiator.hpp"
#include "proto/eager.hpp"
#include "proto/rendezvous/sender.hpp"
#include "proto/streamed/sender.hpp"

namespace tether {

class SendQueue final : public Scheduler::Job {
 public:
  SendQueue(Session& session, TransmitContext& context, const ProtocolTable& protocols, Scheduler& scheduler,
            ControlQueue& control, RendezvousSender& sender, RendezvousReceiver& receiver)
      : session_(session),
        context_(context),
        requests_(session, context, receiver, Callback<>::to<&SendQueue::schedule>(this)),
        protocols_(protocols),
        scheduler_(scheduler),
        control_(control),
        sender_(sender) {}

  // A message. FI_EAGAIN has no side effect. One that is short, and has nothing to wait for, needs no record.
  [[gnu::always_inline]] Status send(const SendArguments& arguments) {
    if (arguments.length >= at_once_below_ ||
        (arguments.level != CompletionLevel::kInject && arguments.level > level_on_commit_) ||
        arguments.fence || allowance_.left.messages <= 0 || allowance_.left.bytes <= 0) [[unlikely]]
      return enqueue(arguments.copy());
    const Completer& completer = context_.completers.send;
    const Reservation room(arguments.report.on_success ? completer.queue : nullptr);
    const Posted posted = send_eager(*session_.stream(), arguments.header, arguments.iov, arguments.length);
    if (!is_taken(posted)) [[unlikely]]
      return on_refusal(arguments.copy(), posted);
    count_message(arguments.length);
    completer.write_success(arguments.report);
    return {};
  }
  // The same for one that fits the room which the stream has ready, and that no counter counts. False, with
  // no effect, if it cannot leave like that.
  [[gnu::always_inline]] bool try_send_in_place(const MessageHeader& header, Bytes payload,
                                                const Report& report) {
    constexpr size_t kLongest = kReadyRoom - sizeof header;
    static_assert(kLongest <= Amount::kFreeLength);
    if (payload.size() > kLongest || payload.size() >= at_once_below_ || allowance_.left.messages <= 0)
      return false;
    Stream& stream = *session_.stream();
    if (stream.ready_room() == nullptr) return false;
    if (report.on_success) {
      CompletionQueue& queue = *context_.completers.send.queue;
      if (!queue.has_room() || queue.has_sleeper()) return false;
      queue.push_plainly(
          {.context = report.context, .flags = report.flags});  // nobody reads it before we return
    }
    count_message(payload.size());
    send_eager_in_place(stream, header, payload);
    return true;
  }
  // A read, write or atomic. One that is short, and has nothing to wait for, gets its record while it is on
  // its way.
  Status access(const SendArguments& arguments);
  // Whether an injected message that cannot leave at once is copied, for a later poll to send.
  enum class Backlog { kAvoid, kJoin };
  // For any kind of request, whatever it has to wait for.
  Status enqueue(const SendArguments& arguments, Backlog backlog = Backlog::kAvoid);
  bool has_backlog() const {
    return requests_.count(SendRequest::kQueued, SendRequest::kHeld, SendRequest::kStreaming) > 0;
  }
  bool send_waiting() override;

  void on_connected(OpeningCredit credit);
  void on_link();
  void on_interrupted() {
    at_once_below_ = 0;
    direct_.on_link_lost();
  }
  // Each gives false for a frame that no honest peer sends.
  bool on_credit(const CreditFrame& credit);
  bool on_grant(const GrantFrame& grant) { return direct_.on_grant(grant); }

  SendRequests& requests() { return requests_; }
  // The requests that only this side has.
  size_t owed() const {
    return requests_.count(SendRequest::kQueued, SendRequest::kHeld, SendRequest::kStreaming,
                           SendRequest::kParked);
  }
  bool is_idle() const { return owed() + in_flight() == 0; }

  // For a closing endpoint: takes no more, and cancels all that the program does not take for done.
  void close();
  // For a closing peer: takes no more, and fails what is not a rendezvous.
  void on_peer_closing();
  void fail_all(Status status);
  // Takes over the queue of a session that never connected.
  void adopt(SendQueue& other);

 private:
  using State = SendRequests::State;

  void schedule() { scheduler_.add(*this); }
  // Of an eager one without a record.
  [[gnu::always_inline]] void count_message(size_t length) {
    requests_.count_sent();
    allowance_.left -= Amount::of_eager(length);
    session_.statistics().count_eager(length);
  }
  Status on_refusal(const SendArguments& arguments, Posted posted);
  Status refuse(const SendArguments& arguments, Status cause);
  bool has_room_for(const SendArguments& arguments, Backlog backlog) const;
  template <class Request>
  Protocol protocol_of(const Request& request, Protocol first) const;
  template <class Request>
  std::optional<Protocol> protocol_within_credit(const Request& request) const;
  bool would_pass_bulk(const MessageHeader& header);
  bool is_fenced_off(const SendRequest& request);
  bool transmit(SendRequest& request, Protocol protocol);
  bool can_stream(size_t length) const;
  bool awaits_answer(const SendRequest& request) const { return request.level > level_on_commit_; }
  Loan loan_of(const SendRequest& request) const;
  void on_last_frame(SendRequest& request, Posted posted);
  bool transmit_eager(SendRequest& request);
  bool transmit_streamed(SendRequest& request);
  bool finish_streaming();
  bool transmit_rts(SendRequest& request, Protocol protocol);
  void note_sent(SendRequest& request);
  size_t in_flight() const {
    return requests_.count(SendRequest::kAwaiting, SendRequest::kAccessing, SendRequest::kDirect,
                           SendRequest::kRtsSent, SendRequest::kParked);
  }

  Session& session_;
  TransmitContext& context_;
  size_t at_once_below_ = 0;  // 0 while there is no stream, or anything waits
  CompletionLevel level_on_commit_ = CompletionLevel::kInject;
  Allowance allowance_;
  uint64_t latest_long_read_ = 0;  // its sequence, if it was to be in order
  SendRequests requests_;
  StreamedSender streamed_{session_, requests_};
  DirectInitiator direct_{session_, requests_, context_.regions};
  const ProtocolTable& protocols_;
  Scheduler& scheduler_;
  ControlQueue& control_;
  RendezvousSender& sender_;
};

}  // namespace tether
