// The ordered stream of requests to one peer, from the application's call to their completion.
//
// Remote accesses always wait for an answer, since only the target can check a key. A plain ack serves
// for many of them at once; a refusal, or data, comes as a reply ahead of it.
#include "engine/send_queue.hpp"

#include "base/log.hpp"

namespace tether {
namespace {

using FrameParts = boost::container::static_vector<iovec, kFrameIovLimit>;

FrameParts with_ranges(const RemoteRanges& ranges, Iov rest) {
  FrameParts parts{iovec_of(std::as_bytes(std::span(ranges.data(), ranges.size())))};
  parts.insert(parts.end(), rest.begin(), rest.end());
  return parts;
}

bool expects_data(const Send& send) {
  return send.header.type == FrameType::kRead || send.header.has(MessageHeader::kFetches);
}

bool holds_offered_copy(const Send& send) {
  return send.copy && (send.stage == Send::kOffered || send.stage == Send::kParked);
}

}  // namespace

Send::Send(SendQueue& its_queue, const SendArguments& arguments, Reservation its_room)
    : send_queue(&its_queue),
      header(arguments.header),
      ranges(arguments.ranges.begin(), arguments.ranges.end()),
      iov(arguments.iov.begin(), arguments.iov.end()),
      length(arguments.length),
      results(arguments.results.begin(), arguments.results.end()),
      descriptor(arguments.descriptor),
      report(arguments.report),
      level(arguments.level),
      inject(arguments.inject),
      fence(arguments.fence),
      room(std::move(its_room)) {
  header.range_count = static_cast<uint8_t>(ranges.size());
}

void Send::copy_if_injected() {
  if (!inject || copy) return;
  copy = std::make_unique_for_overwrite<std::byte[]>(length);
  gather(copy.get(), view_of(iov));
  iov.assign(1, {copy.get(), length});
}

void Send::finish(Status status) { send_queue->finish(*this, status); }

Status SendQueue::send(const SendArguments& arguments) {
  if (arguments.level > level_on_acceptance_ || arguments.fence || !may_send_at_once(arguments.length))
    return enqueue(arguments);
  const MessageHeader& header = arguments.header;
  Reservation room(arguments.report.on_success ? channel_.resources().completers.send.queue : nullptr);
  if (arguments.iov.size() != 1 ||
      !send_in_ring(header.flags, header.tag, header.data, bytes_in(arguments.iov.front()))) {
    const Posted posted = loans_.should_lend(arguments) ? loans_.send(arguments, room)
                                                        : channel_.send(bytes_of(header), arguments.iov);
    // The caller's retry costs less than a copy; but a stream of bulk would keep it out for long.
    if (posted == Posted::kBusy && arguments.inject && !offers_.has_pulls()) return Status(FI_EAGAIN);
    if (posted == Posted::kFault) return refuse(arguments, Status(EFAULT));
    if (!is_taken(posted)) return enqueue(arguments);
    count_eager_message(arguments.length);
    if (posted == Posted::kBorrowed) return {};
  }
  channel_.resources().completers.send.write_success(arguments.report);
  return {};
}

Status SendQueue::enqueue(const SendArguments& arguments) {
  Session& session = channel_.session();
  Resources& resources = channel_.resources();
  if (session.has_ended() || is_peer_closing_) {
    session.report_loss();
    return refuse(arguments, session.cause().ok() ? Status(FI_ESHUTDOWN) : session.cause());
  }
  if (closing_) return Status(FI_ESHUTDOWN);
  if (!has_room_for(arguments)) {
    // Endpoints that hold each other back never get to post their receives.
    resources.note_waiting();
    return Status(FI_EAGAIN);
  }
  if (arguments.fence) loans_.end();
  session.connect();
  Pool<Send>& sends = resources.pools.sends;
  Send& send =
      sends.acquire(*this, arguments, Reservation(resources.completers.of(arguments.report.flags).queue));
  const Handle handle = Pool<Send>::handle_of(send);
  const auto is_unsent = [&] { return sends.find(handle) != nullptr && send.sequence == 0; };
  queued_.push_back(send);
  direct_below_ = 0;
  try {
    if (++counts_[Send::kQueued] == 1 && channel_.has_link() && !channel_.has_backlog()) flush();
    if (!is_unsent()) return {};
    send.copy_if_injected();
    resources.cancellable.insert(send);
  } catch (const std::bad_alloc&) {
    if (is_unsent()) release(send);
    throw;
  }
  return {};
}

Status SendQueue::refuse(const SendArguments& arguments, Status cause) {
  // An error entry without a context crashes some callers, and this one can be told directly.
  if (cause.error() != FI_ESHUTDOWN && arguments.inject && !arguments.report.on_success) return cause;
  const Reservation room(channel_.resources().completers.of(arguments.report.flags).queue);
  complete(arguments.report, cause);
  return {};
}

// The target cuts off a peer that has too many accesses open, or that sends remote CQ data without credit.
bool SendQueue::must_wait(const Send& access) const {
  const size_t open = counts_[Send::kAwaiting] + counts_[Send::kAccessing] + channel_.unsent_ends_of_reads();
  return open >= channel_.resources().params.most_pending ||
         (access.header.has(MessageHeader::kHasData) && allowance_.entries <= 0);
}

bool SendQueue::has_room_for(const SendArguments& arguments) const {
  const size_t most = channel_.resources().params.most_pending;
  const size_t pending = counts_[Send::kQueued] + counts_[Send::kAwaiting] + counts_[Send::kAccessing];
  if (!is_message(arguments.header.type)) return pending < most;
  // An inject that had to wait for credit would not leave unless the application called again.
  if (arguments.inject && channel_.has_link() && (!held_.empty() || way_of(arguments) == Way::kWait))
    return false;
  return pending + counts_[Send::kHeld] < most;
}

template <class Request>
bool SendQueue::is_long(const Request& request) const {
  const bool has_rendezvous =
      request.header.type == FrameType::kEager || request.header.type == FrameType::kWrite;
  return has_rendezvous &&
         (request.length > channel_.eager_max() || request.level == CompletionLevel::kMatch);
}

template <class Request>
SendQueue::Way SendQueue::way_of(const Request& request) const {
  if (!is_message(request.header.type)) return is_long(request) ? Way::kRendezvous : Way::kFrame;
  if (allowance_.left.messages <= 0) return Way::kWait;
  if (!is_long(request)) {
    if (allowance_.left.bytes > 0 || request.length <= Amount::kFreeLength) return Way::kFrame;
    if (!allowance_.headers_only) return Way::kWait;
  }
  Resources& resources = channel_.resources();
  if (!request.inject || offered_copies_ < resources.params.unexpected_bytes) return Way::kRendezvous;
  if (!std::exchange(resources.has_warned_of_copies, true)) {
    log_new_warning(
        "injects to %s wait until it receives earlier ones, whose copies fill FI_TETHER_UNEXPECTED_BYTES; "
        "have it receive sooner, or raise that",
        channel_.session().address().where().c_str());
  }
  return Way::kWait;
}

void SendQueue::on_connected(OpeningCredit credit) {
  allowance_.left = {credit.messages, credit.bytes};
  allowance_.entries = credit.messages;
}

void SendQueue::on_link() {
  ring_ = channel_.link().ring();
  level_on_acceptance_ =
      channel_.link().limits().accepted_is_received ? CompletionLevel::kTransmit : CompletionLevel::kInject;
}

bool SendQueue::on_credit(const CreditFrame& credit) {
  if (!held_.empty() || !queued_.empty()) channel_.flush_soon();
  return allowance_.add(credit);
}

void SendQueue::flush() {
  const bool is_clear = flush_queue() && held_.empty() && !closing_ && !is_peer_closing_;
  direct_below_ = is_clear ? channel_.eager_max() + 1 : 0;
}

// True if all that is left waits for credit.
bool SendQueue::flush_queue() {
  while (!held_.empty()) {
    const Way way = way_of(held_.front());
    if (way == Way::kWait) break;
    if (!transmit(held_.front(), way)) return false;
  }
  while (!queued_.empty()) {
    Send& send = queued_.front();
    // After close(), the earlier ones are all frames, which the stream keeps in order, or are parked.
    if (send.fence && (!held_.empty() || (closing_ ? counts_[Send::kParked] : in_flight()) > 0)) return false;
    if (!is_message(send.header.type) && must_wait(send)) return false;
    const Way way = is_message(send.header.type) && !held_.empty() ? Way::kWait : way_of(send);
    if (way == Way::kWait) {
      move(send, Send::kHeld);
    } else if (!transmit(send, way)) {
      return false;
    }
  }
  return true;
}

bool SendQueue::transmit(Send& send, Way way) {
  return way == Way::kFrame ? transmit_frame(send) : transmit_start(send);
}

bool SendQueue::transmit_frame(Send& send) {
  MessageHeader header = send.header;
  const bool awaits_answer = send.level > level_on_acceptance_;
  if (awaits_answer && !expects_data(send)) header.flags |= MessageHeader::kWantsAck;
  const FrameParts parts = with_ranges(send.ranges, view_of(send.iov));
  const Posted posted = channel_.send(bytes_of(header), {parts.data(), parts.size()});
  if (posted == Posted::kFault) finish(send, Status(EFAULT));
  if (posted != Posted::kAccepted) return false;
  if (is_message(header.type)) allowance_.left -= Amount::of_eager(send.length);
  ++channel_.statistics().eager;
  count_sent(send);
  awaits_answer ? move(send, Send::kAwaiting) : finish(send, {});
  return true;
}

void SendQueue::count_sent(Send& send) {
  if (!is_message(send.header.type) && send.header.has(MessageHeader::kHasData)) --allowance_.entries;
  channel_.statistics().bytes += send.length;
  send.sequence = ++sent_;
  send.cancel_hook.unlink();
}

bool SendQueue::transmit_start(Send& send) {
  MessageHeader header = send.header;
  header.type = is_message(header.type) ? FrameType::kStart : FrameType::kWriteStart;
  const bool is_parked = is_message(header.type) && !send.report.on_success &&
                         send.length <= channel_.eager_max() && send.level != CompletionLevel::kMatch;
  using enum Offers::Use;
  const Offers::Use use = is_parked ? kParked : is_message(header.type) ? kMessage : kAccess;
  send.copy_if_injected();
  const auto send_start = [&](Iov body) {
    const FrameParts parts = with_ranges(send.ranges, body);
    if (channel_.send(bytes_of(header), {parts.data(), parts.size()}) != Posted::kAccepted) return false;
    if (is_message(header.type)) allowance_.left -= Amount::of_start(total_length(body));
    return true;
  };
  if (!offers_.open({view_of(send.iov), send.descriptor}, Callback<Status>::to<&Send::finish>(&send), use,
                    send_start))
    return false;
  ++channel_.statistics().rendezvous;
  count_sent(send);
  move(send, is_parked ? Send::kParked : is_message(header.type) ? Send::kOffered : Send::kAccessing);
  if (holds_offered_copy(send)) offered_copies_ += send.length;
  return true;
}

bool SendQueue::on_answer(const AnswerFrame& answer, Bytes body) {
  if (answer.accepted > sent_) return false;
  confirmed_ = answer.accepted;
  const bool is_reply = answer.type == FrameType::kReply || answer.type == FrameType::kReplyStart;
  while (!awaiting_.empty() && awaiting_.front().sequence <= answer.accepted) {
    if (is_reply && awaiting_.front().sequence == answer.accepted)
      return on_reply(awaiting_.front(), answer, body);
    if (expects_data(awaiting_.front())) return false;
    finish(awaiting_.front(), {});
  }
  return !is_reply || closing_;  // closing has cancelled what it replies to
}

bool SendQueue::on_reply(Send& send, const AnswerFrame& answer, Bytes body) {
  const Iov results = view_of(send.results);
  if (answer.type == FrameType::kReplyStart) {
    const auto start = Start::decode(body);
    if (!start || start->length != total_length(results)) return false;
    channel_.statistics().bytes += start->length;
    ++channel_.statistics().rendezvous;
    move(send, Send::kAccessing);
    fetcher_.on_start(*start);
    fetcher_.fetch(*start, {results, send.descriptor}, Control::kEndOfRead,
                   Callback<Status>::to<&Send::finish>(&send));
    return true;
  }
  if (answer.refusal == Refusal::kNone) {
    if (body.size() != total_length(results)) return false;
    channel_.statistics().bytes += body.size();
    scatter(results, 0, body);
  }
  finish(send, status_of(answer.refusal));
  return true;
}

void SendQueue::move(Send& send, Send::Stage stage) {
  --counts_[std::exchange(send.stage, stage)];
  ++counts_[stage];
  send.hook.unlink();
  if (stage == Send::kHeld) held_.push_back(send);
  if (stage == Send::kAwaiting) awaiting_.push_back(send);
}

void SendQueue::finish(Send& send, Status status) {
  complete(send.report, status);
  const bool frees_copy = holds_offered_copy(send);
  if (frees_copy) offered_copies_ -= send.length;
  release(send);
  const bool frees_next =
      !queued_.empty() &&
      (queued_.front().fence ? in_flight() == 0 : !is_message(queued_.front().header.type));
  if (frees_next || closing_ || (frees_copy && !held_.empty())) channel_.flush_soon();
}

void SendQueue::release(Send& send) {
  --counts_[send.stage];
  channel_.resources().pools.sends.release(send);
}

// A peer that closed its endpoint is no failure, and MPI libraries take most error entries for fatal.
void SendQueue::complete(const Report& report, Status status) const {
  const Completer& completer = channel_.resources().completers.of(report.flags);
  if (status.ok()) return completer.write_success(report);
  const Address& peer = channel_.session().address();
  const bool is_no_news = status.error() == FI_ESHUTDOWN || (closing_ && status.error() == FI_ECANCELED);
  is_no_news ? completer.write_if_wanted(report, status, peer)
             : completer.write_failure(report, status, peer);
}

void SendQueue::cancel(Send& send) {
  finish(send, Status(FI_ECANCELED));
  channel_.flush_soon();
}

void SendQueue::close() {
  loans_.end();
  closing_ = true;
  direct_below_ = 0;
  // Closing cuts transfers short, and what is fenced behind one must not happen.
  bool has_gap = unfinished_transfers() > 0;
  bool is_fenced_off = false;
  for (Sends* sends : {&held_, &queued_}) {
    for (auto next = sends->begin(); next != sends->end();) {
      Send& send = *next++;
      is_fenced_off = is_fenced_off || (send.fence && has_gap && send.stage == Send::kQueued);
      if (!is_fenced_off && !send.report.on_success && !expects_data(send) && !is_long(send)) continue;
      has_gap = true;
      finish(send, Status(FI_ECANCELED));
    }
  }
  for (auto next = awaiting_.begin(); next != awaiting_.end();) {
    if (Send& send = *next++; send.report.on_success || expects_data(send))
      finish(send, Status(FI_ECANCELED));
  }
}

void SendQueue::on_peer_closing() {
  is_peer_closing_ = true;
  fail_all(Status(FI_ESHUTDOWN));
}

void SendQueue::fail_all(Status status) {
  loans_.end();
  direct_below_ = 0;
  for (Sends* sends : {&awaiting_, &held_, &queued_}) {
    while (!sends->empty()) finish(sends->front(), status);
  }
}

void SendQueue::adopt(SendQueue& other) {
  for (Send& send : other.queued_) send.send_queue = this;
  queued_.splice(queued_.end(), other.queued_);
  counts_[Send::kQueued] += std::exchange(other.counts_[Send::kQueued], 0);
  direct_below_ = 0;
  if (is_peer_closing_) fail_all(Status(FI_ESHUTDOWN));
  channel_.flush_soon();
}

}  // namespace tether
