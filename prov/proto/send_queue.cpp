// Puts the requests to one peer in order, and sends each by its protocol when credit, fences and the stream
// allow.
#include "proto/send_queue.hpp"

#include "base/log.hpp"

namespace tether {
namespace {

using FrameParts = boost::container::static_vector<iovec, kFrameIovLimit>;
using enum SendRequest::Stage;

Bytes bytes_of_all(const RemoteRanges& ranges) {
  return std::as_bytes(std::span(ranges.data(), ranges.size()));
}

FrameParts with_ranges(const RemoteRanges& ranges, Iov rest) {
  FrameParts parts;
  if (!ranges.empty()) parts.push_back(iovec_of(bytes_of_all(ranges)));
  parts.insert(parts.end(), rest.begin(), rest.end());
  return parts;
}

}  // namespace

// The caller's retry of an inject costs less than a copy; but a stream of pieces would keep it out for long.
Status SendQueue::on_refusal(const SendArguments& arguments, Posted posted) {
  if (posted == Posted::kFault) return refuse(arguments, Status(EFAULT));
  return arguments.inject && !sender_.has_pieces_waiting() ? Status(FI_EAGAIN) : enqueue(arguments);
}

Status SendQueue::access(const SendArguments& arguments) {
  MessageHeader header = arguments.header;
  if (arguments.length >= at_once_below_ || arguments.fence || header.has(MessageHeader::kHasData) ||
      direct_.has_grants() || !control_.empty() || would_pass_bulk(header) ||
      requests_.count(kAwaiting, kAccessing, kDirect) >= session_.params().most_pending)
    return enqueue(arguments);
  requests_.make_room_for(arguments);
  header.range_count = static_cast<uint8_t>(arguments.ranges.size());
  if (!header.expects_data()) header.flags |= MessageHeader::kWantsAck;
  const Posted posted = send_eager(*session_.stream(), header, arguments.iov, arguments.length, kNoLoan,
                                   std::as_bytes(arguments.ranges));
  if (!is_taken(posted))
    return posted == Posted::kFault ? refuse(arguments, Status(EFAULT)) : enqueue(arguments);
  session_.statistics().count_eager(arguments.length);
  SendRequest& request = requests_.add(arguments);
  note_sent(request);
  requests_.move(request, kAwaiting);
  return {};
}

Status SendQueue::enqueue(const SendArguments& arguments, Backlog backlog) {
  if (session_.has_ended() || requests_.state() == State::kPeerClosing) {
    session_.report_loss();
    return refuse(arguments, session_.end_status());
  }
  if (requests_.state() == State::kClosing) return Status(FI_ESHUTDOWN);
  if (!has_room_for(arguments, backlog)) {
    // Endpoints that hold each other back never get to post their receives.
    context_.budget.note_waiting();
    return Status(FI_EAGAIN);
  }
  session_.connect();
  SendRequest& request = requests_.add(arguments);
  const Handle handle = Pool<SendRequest>::handle_of(request);
  const auto is_unsent = [&] { return context_.pool.find(handle) != nullptr && request.stage <= kHeld; };
  at_once_below_ = 0;
  try {
    // Behind another, it leaves when that one does.
    if (requests_.count(kQueued) == 1 &&
        (session_.stream() == nullptr || !control_.empty() || !send_waiting()))
      schedule();
    if (!is_unsent()) return {};
    if (arguments.inject || session_.stream() == nullptr) session_.loop().note_work_left();
    request.copy_if_injected();
    context_.cancellable.insert(request);
  } catch (const std::bad_alloc&) {
    if (is_unsent()) requests_.release(request);
    throw;
  }
  return {};
}

Status SendQueue::refuse(const SendArguments& arguments, Status cause) {
  // An error entry without a context crashes some callers, and this one can be told directly.
  if (cause.error() != FI_ESHUTDOWN && arguments.inject && !arguments.report.on_success) return cause;
  const Reservation room(context_.completers.of(arguments.report.flags).queue);
  requests_.complete(arguments.report, cause);
  return {};
}

bool SendQueue::has_room_for(const SendArguments& arguments, Backlog backlog) const {
  const size_t most = session_.params().most_pending;
  const size_t pending = requests_.count(kQueued, kAwaiting, kAccessing, kDirect);
  if (!is_message(arguments.header.type)) return pending < most;
  // The caller polls before it tries again, which brings credit and moves what is queued.
  if (arguments.inject && session_.stream() != nullptr && backlog == Backlog::kAvoid &&
      (requests_.count(kHeld) > 0 || !protocol_within_credit(arguments) ||
       (has_backlog() && session_.loop().has_standby())))
    return false;
  return pending + requests_.count(kHeld) < most;
}

// Reads and atomics have no rendezvous of their own, and only a FIN can say that a message has matched.
template <class Request>
Protocol SendQueue::protocol_of(const Request& request, Protocol first) const {
  const FrameType type = request.header.type;
  if (type != FrameType::kEager && type != FrameType::kWrite) return Protocol::kEager;
  return protocols_.pick(request.level == CompletionLevel::kMatch ? Protocol::kPushed : first,
                         type == FrameType::kWrite ? ProtocolTable::kRma : ProtocolTable::kMessage,
                         request.length);
}

// Nothing for a message that must wait. Without credit for its bytes it may go as an RTS.
template <class Request>
std::optional<Protocol> SendQueue::protocol_within_credit(const Request& request) const {
  const Protocol protocol = protocol_of(request, Protocol::kEager);
  if (!is_message(request.header.type)) return protocol;
  if (allowance_.left.messages <= 0) return std::nullopt;
  if (protocol == Protocol::kEager) {
    if (allowance_.left.bytes > 0 || request.length <= Amount::kFreeLength) return protocol;
    if (!allowance_.headers_only) return std::nullopt;
  }
  if (protocol == Protocol::kStreamed && !request.inject && can_stream(request.length)) return protocol;
  if (!request.inject || requests_.copied_bytes() < session_.params().unexpected_bytes)
    return protocol_of(request, Protocol::kPushed);
  if (!std::exchange(context_.has_warned_of_copies, true)) {
    log_new_warning(
        "injects to %s wait until it receives earlier ones, whose copies fill FI_TETHER_UNEXPECTED_BYTES; "
        "have it receive sooner, or raise that",
        session_.address().where().c_str());
  }
  return std::nullopt;
}

// What the stream cannot take at once would wait for this program's next poll, while a read would not.
bool SendQueue::can_stream(size_t length) const {
  const Lane* const lane = session_.lane();
  return std::cmp_greater_equal(allowance_.left.bytes, length) &&
         (lane == nullptr || !lane->can_read() || length < lane->limits().shortest_message ||
          (!lane->beats_copies() && session_.stream()->has_room_for(length)));
}

// The target serves short accesses as they come, so they are in order. A long one takes it a while.
bool SendQueue::would_pass_bulk(const MessageHeader& header) {
  if (!header.has(MessageHeader::kInOrder)) return false;
  const SendRequests::Requests& awaiting = requests_.in(kAwaiting);
  return requests_.count(kAccessing) > 0 ||
         (!awaiting.empty() && awaiting.front().sequence <= latest_long_read_);
}

// After close(), the earlier requests are all eager, which the stream keeps in order, or are parked.
bool SendQueue::is_fenced_off(const SendRequest& request) {
  if (would_pass_bulk(request.header)) return true;
  return request.fence &&
         requests_.count(kHeld) +
                 (requests_.state() == State::kClosing ? requests_.count(kParked) : in_flight()) >
             0;
}

bool SendQueue::send_waiting() {
  if (!finish_streaming()) return false;
  SendRequests::Requests& held = requests_.in(kHeld);  // older than all that are queued
  while (!held.empty()) {
    const auto protocol = protocol_within_credit(held.front());
    if (!protocol) break;
    if (!transmit(held.front(), *protocol)) return false;
  }
  for (SendRequests::Requests& queued = requests_.in(kQueued); !queued.empty();) {
    SendRequest& request = queued.front();
    if (is_fenced_off(request)) return true;
    if (request.fence) requests_.end_loans();
    if (!is_message(request.header.type)) {
      // The target cuts off a peer that has too many accesses open, or that sends remote CQ data without
      // credit. There a read is open until its FIN comes, which may be in the control queue.
      const size_t open = requests_.count(kAwaiting, kAccessing);
      const size_t most = session_.params().most_pending;
      if (open >= most || (request.header.has(MessageHeader::kHasData) && allowance_.entries <= 0))
        return true;
      if (open + control_.size() >= most && !control_.send_waiting()) return false;
    }
    const auto protocol =
        is_message(request.header.type) && !held.empty() ? std::nullopt : protocol_within_credit(request);
    if (!protocol) {
      requests_.move(request, kHeld);
    } else if (!transmit(request, *protocol)) {
      return false;
    }
  }
  if (held.empty() && requests_.state() == State::kOpen)
    at_once_below_ = std::min(protocols_.eager_max(), session_.stream()->limits().largest_unlent) + 1;
  return true;
}

bool SendQueue::transmit(SendRequest& request, Protocol protocol) {
  // Closing still delivers an eager write that asks for no completion, which it could not do for a direct
  // one.
  const bool outlives_close =
      protocol == Protocol::kEager && !request.report.on_success && !request.expects_data();
  if (!outlives_close && direct_.try_start(request)) return true;
  return protocol == Protocol::kEager      ? transmit_eager(request)
         : protocol == Protocol::kStreamed ? transmit_streamed(request)
                                           : transmit_rts(request, protocol);
}

// These two are for eager and streamed requests. Only a program that awaits a completion leaves its buffer
// alone until then.
Loan SendQueue::loan_of(const SendRequest& request) const {
  const bool lends = !awaits_answer(request) && !request.inject && request.report.on_success &&
                     request.length > session_.stream()->limits().largest_unlent;
  return lends ? kEagerLoan : kNoLoan;
}

void SendQueue::on_last_frame(SendRequest& request, Posted posted) {
  if (awaits_answer(request) || posted == Posted::kBorrowed) {
    requests_.move(request, awaits_answer(request) ? kAwaiting : kLent);
  } else {
    requests_.finish(request, {});
  }
}

bool SendQueue::transmit_eager(SendRequest& request) {
  const Iov payload = view_of(request.iov);
  MessageHeader header = request.header;
  if (awaits_answer(request) && !request.expects_data()) header.flags |= MessageHeader::kWantsAck;
  const Posted posted =
      send_eager(*session_.stream(), header, payload, total_length(payload),
                 payload.size() == 1 ? loan_of(request) : kNoLoan, bytes_of_all(request.ranges));
  if (posted == Posted::kFault) requests_.finish(request, Status(EFAULT));
  if (!is_taken(posted)) return false;
  if (is_message(request.header.type)) allowance_.left -= Amount::of_eager(request.length);
  session_.statistics().count_eager(request.length);
  note_sent(request);
  on_last_frame(request, posted);
  return true;
}

bool SendQueue::transmit_streamed(SendRequest& request) {
  if (!streamed_.send_header(request)) return false;
  allowance_.left -= Amount::of_eager(request.length);
  ++session_.statistics().streamed;
  session_.statistics().bytes += request.length;
  note_sent(request);
  requests_.move(request, kStreaming);
  return finish_streaming();
}

// True once the next request may leave.
bool SendQueue::finish_streaming() {
  if (requests_.count(kStreaming) == 0) return streamed_.send_owed_refusal();
  SendRequest& request = requests_.in(kStreaming).front();
  Posted posted = Posted::kRefused;
  session_.contain(
      [&] { posted = streamed_.send_pieces(request, loan_of(request), awaits_answer(request)); });
  if (posted == Posted::kFault) streamed_.give_up(Status(EFAULT), Refusal::kBadMemory);
  if (is_taken(posted)) on_last_frame(request, posted);
  return is_taken(posted);
}

bool SendQueue::transmit_rts(SendRequest& request, Protocol protocol) {
  MessageHeader header = request.header;
  header.type = is_message(header.type) ? FrameType::kRts : FrameType::kWriteRts;
  const bool is_parked = is_message(header.type) && !request.report.on_success &&
                         protocol_of(request, Protocol::kEager) == Protocol::kEager;
  request.copy_if_injected();
  auto& transfer = request.transfer.emplace<OutgoingTransfer>(
      view_of(request.iov), view_of(request.descs), Callback<Status>::to<&SendRequest::finish>(&request));
  if (is_parked) transfer.on_close = OutgoingTransfer::OnClose::kGoOn;
  return sender_.open(transfer, protocol, [&](FrameKind kind, Iov body) {
    const FrameParts parts = with_ranges(request.ranges, body);
    if (!is_taken(session_.send(kind, bytes_of(header), {parts.data(), parts.size()}))) return false;
    if (is_message(header.type)) allowance_.left -= Amount::of_rts(total_length(body));
    session_.statistics().bytes += request.length;
    note_sent(request);
    requests_.move(request, is_parked ? kParked : is_message(header.type) ? kRtsSent : kAccessing);
    return true;
  });
}

void SendQueue::note_sent(SendRequest& request) {
  if (!is_message(request.header.type) && request.header.has(MessageHeader::kHasData)) --allowance_.entries;
  request.sequence = requests_.count_sent();
  if (request.header.has(MessageHeader::kInOrder) && total_length(view_of(request.results)) > kLargestAtomic)
    latest_long_read_ = request.sequence;
  request.cancel_hook.unlink();
}

void SendQueue::on_connected(OpeningCredit credit) {
  allowance_.left = {credit.messages, credit.bytes};
  allowance_.entries = credit.messages;
}

void SendQueue::on_link() {
  level_on_commit_ =
      session_.stream()->limits().commit_is_arrival ? CompletionLevel::kTransmit : CompletionLevel::kInject;
  schedule();
}

bool SendQueue::on_credit(const CreditFrame& credit) {
  if (requests_.count(kQueued, kHeld) > 0) schedule();
  return allowance_.add(credit);
}

void SendQueue::close() {
  requests_.end_loans();
  requests_.enter(State::kClosing);
  at_once_below_ = 0;
  const auto for_each_in = [this](std::initializer_list<SendRequest::Stage> stages, auto visit) {
    for (const SendRequest::Stage stage : stages) {
      for (auto next = requests_.in(stage).begin(); next != requests_.in(stage).end();) visit(*next++);
    }
  };
  // Closing cuts transfers short, and what is fenced behind one must not happen.
  bool has_gap = requests_.count(kStreaming, kAccessing, kDirect, kRtsSent) > 0;
  streamed_.give_up(Status(FI_ECANCELED), Refusal::kClosing);
  // Nor must an access that is to follow a write which is cut short.
  const auto changes_memory = [](const SendRequest& request) {
    return !is_message(request.header.type) && request.header.type != FrameType::kRead;
  };
  bool lacks_write = std::ranges::any_of(requests_.in(kAccessing), changes_memory);
  bool is_behind_fence = false;
  for_each_in({kHeld, kQueued}, [&](SendRequest& request) {
    is_behind_fence = is_behind_fence || (request.fence && has_gap && request.stage == kQueued);
    if (!is_behind_fence && !(lacks_write && request.header.has(MessageHeader::kInOrder)) &&
        !request.report.on_success && !request.expects_data() &&
        protocol_of(request, Protocol::kEager) == Protocol::kEager)
      return;
    has_gap = true;
    lacks_write = lacks_write || changes_memory(request);
    requests_.finish(request, Status(FI_ECANCELED));
  });
  for_each_in({kAwaiting}, [&](SendRequest& request) {
    if (request.report.on_success || request.expects_data()) requests_.finish(request, Status(FI_ECANCELED));
  });
  // A read, and a direct write, is cancelled when the lane has let go of its buffer.
  if (requests_.count(kDirect) > 0) session_.lane()->stop_reading();
  for_each_in({kAccessing, kRtsSent}, [&](SendRequest& request) {
    if (request.expects_data()) return;
    requests_.complete(request.report, Status(FI_ECANCELED));
    requests_.move(request, kCancelled);
  });
}

void SendQueue::on_peer_closing() {
  requests_.enter(State::kPeerClosing);
  fail_all(Status(FI_ESHUTDOWN));
}

void SendQueue::fail_all(Status status) {
  requests_.end_loans();
  at_once_below_ = 0;
  for (const SendRequest::Stage stage : {kAwaiting, kStreaming, kHeld, kQueued}) {
    while (requests_.count(stage) > 0) requests_.finish(requests_.in(stage).front(), status);
  }
}

void SendQueue::adopt(SendQueue& other) {
  requests_.adopt(other.requests_);
  at_once_below_ = 0;
  requests_.state() == State::kPeerClosing ? fail_all(Status(FI_ESHUTDOWN)) : schedule();
}

}  // namespace tether
