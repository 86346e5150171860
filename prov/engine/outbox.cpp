// The ordered stream of requests to one peer, from the application's call to their completion.
//
// Remote accesses always wait for an answer, since only the target can check a key. A plain ack serves
// for many of them at once; a refusal, or data, comes as a reply ahead of it.
#include "engine/outbox.hpp"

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

bool may_be_rendezvous(FrameType type) { return type == FrameType::kEager || type == FrameType::kWrite; }

}  // namespace

Send::Send(Outbox& its_outbox, const SendArguments& arguments)
    : outbox(&its_outbox),
      header(arguments.header),
      ranges(arguments.ranges.begin(), arguments.ranges.end()),
      iov(arguments.iov.begin(), arguments.iov.end()),
      length(arguments.length),
      results(arguments.results.begin(), arguments.results.end()),
      report(arguments.report),
      level(arguments.level),
      fence(arguments.fence) {
  header.range_count = static_cast<uint8_t>(ranges.size());
}

void Send::copy_payload() {
  copy = std::make_unique_for_overwrite<std::byte[]>(length);
  gather(copy.get(), view_of(iov));
  iov.assign(1, {copy.get(), length});
}

void Send::finish(Status status) { outbox->finish(*this, status); }

Status Outbox::enqueue(const SendArguments& arguments) {
  Session& session = channel_.session();
  if (session.has_ended()) return refuse_for_ended_peer(arguments);
  if (closing_) return Status(FI_ESHUTDOWN);
  if (queued_count_ + awaiting_count_ >= kMostPending) return Status(FI_EAGAIN);
  session.connect();
  Send& send = channel_.resources().sends.acquire(*this, arguments);
  const bool offers_buffer = arguments.level == CompletionLevel::kMatch;
  if (arguments.inject && offers_buffer) send.copy_payload();
  queued_.push_back(send);
  direct_below_ = 0;
  const bool sent = ++queued_count_ == 1 && session.link() != nullptr && flush();
  if (arguments.inject && !offers_buffer && !sent) send.copy_payload();
  return {};
}

Status Outbox::refuse_for_ended_peer(const SendArguments& arguments) {
  const Status death = channel_.session().cause();
  // An error entry without a context crashes some callers, and this one can be told directly.
  if (!death.ok() && arguments.inject && !arguments.report.on_success) return death;
  complete(arguments.report, death.ok() ? Status(FI_ESHUTDOWN) : death);
  return {};
}

void Outbox::on_connected() {
  level_on_acceptance_ =
      channel_.link().limits().accepted_is_received ? CompletionLevel::kTransmit : CompletionLevel::kInject;
}

bool Outbox::flush() {
  while (!queued_.empty()) {
    Send& send = queued_.front();
    // After close(), the earlier ones are all frames, which the stream keeps in order.
    if ((send.fence && in_flight_ > 0 && !closing_) || !transmit(send)) return false;
  }
  direct_below_ = closing_ ? 0 : channel_.eager_max() + 1;
  return true;
}

bool Outbox::transmit(Send& send) {
  MessageHeader header = send.header;
  const bool is_rendezvous = may_be_rendezvous(header.type) &&
                             (send.length > channel_.eager_max() || send.level == CompletionLevel::kMatch);
  const bool awaits_answer = !is_rendezvous && send.level > level_on_acceptance_;
  if (awaits_answer && !expects_data(send)) header.flags |= MessageHeader::kWantsAck;
  if (is_rendezvous) {
    if (!transmit_start(send, header)) return false;
  } else {
    const FrameParts parts = with_ranges(send.ranges, view_of(send.iov));
    if (channel_.send(bytes_of(header), {parts.data(), parts.size()}) != Posted::kAccepted) return false;
  }
  ++(is_rendezvous ? channel_.statistics().rendezvous : channel_.statistics().eager);
  channel_.statistics().bytes += send.length;

  queued_.pop_front();
  --queued_count_;
  ++in_flight_;
  send.sequence = ++sent_;
  if (awaits_answer) {
    awaiting_.push_back(send);
    ++awaiting_count_;
  } else if (!is_rendezvous) {
    finish(send, {});
  }
  return true;
}

bool Outbox::transmit_start(Send& send, MessageHeader header) {
  header.type = header.type == FrameType::kEager ? FrameType::kStart : FrameType::kWriteStart;
  const Handle offer = offers_.open(view_of(send.iov), Callback<Status>::to<&Send::finish>(&send));
  const StartBody body = offers_.start_body(offer);
  const FrameParts parts = with_ranges(send.ranges, body.iov());
  if (channel_.send(bytes_of(header), {parts.data(), parts.size()}) == Posted::kAccepted) return true;
  offers_.discard(offer);
  return false;
}

bool Outbox::on_answer(const AnswerFrame& answer, Bytes body) {
  if (answer.accepted > sent_) return false;
  const bool is_reply = answer.type == FrameType::kReply || answer.type == FrameType::kReplyStart;
  while (!awaiting_.empty() && awaiting_.front().sequence <= answer.accepted) {
    if (is_reply && awaiting_.front().sequence == answer.accepted)
      return on_reply(awaiting_.front(), answer, body);
    if (expects_data(awaiting_.front())) return false;
    finish(take_awaiting(), {});
  }
  return !is_reply;
}

bool Outbox::on_reply(Send& send, const AnswerFrame& answer, Bytes body) {
  const Iov results = view_of(send.results);
  if (answer.type == FrameType::kReplyStart) {
    const auto start = Start::decode(body);
    if (!start || start->length != total_length(results)) return false;
    channel_.statistics().bytes += start->length;
    ++channel_.statistics().rendezvous;
    fetcher_.fetch(*start, results, Callback<Status>::to<&Send::finish>(&take_awaiting()));
    return true;
  }
  if (answer.refusal == Refusal::kNone) {
    if (body.size() != total_length(results)) return false;
    channel_.statistics().bytes += body.size();
    scatter(results, 0, body);
  }
  finish(take_awaiting(), status_of(answer.refusal));
  return true;
}

Send& Outbox::take_awaiting() {
  Send& send = awaiting_.front();
  awaiting_.pop_front();
  --awaiting_count_;
  return send;
}

void Outbox::finish(Send& send, Status status) {
  complete(send.report, status);
  --(send.sequence != 0 ? in_flight_ : queued_count_);
  channel_.resources().sends.release(send);
  if (!queued_.empty() && queued_.front().fence && in_flight_ == 0) channel_.flush_soon();
}

// A peer that closed its endpoint is no failure, and MPI libraries take most error entries for fatal.
void Outbox::complete(const Report& report, Status status) const {
  const Completer& completer = channel_.resources().completers.of(report.flags);
  if (status.error() == FI_ESHUTDOWN) [[unlikely]]
    return completer.write_if_wanted(report, status);
  completer.write(report, status);
}

bool Outbox::cancel(const void* context) {
  const auto send = std::ranges::find_if(queued_, [&](const Send& s) { return s.report.context == context; });
  if (send == queued_.end()) return false;
  finish(*send, Status(FI_ECANCELED));
  channel_.flush_soon();
  return true;
}

void Outbox::close() {
  closing_ = true;
  direct_below_ = 0;
  const size_t eager_max = channel_.session().link() != nullptr
                               ? channel_.eager_max()
                               : channel_.resources().params.eager_max.value_or(kLargestEager);
  // What is in flight and awaits no answer is a rendezvous, which closing cuts short.
  bool has_gap = in_flight_ > awaiting_count_;
  bool is_fenced_off = false;
  for (auto next = queued_.begin(); next != queued_.end();) {
    Send& send = *next++;
    is_fenced_off = is_fenced_off || (send.fence && has_gap);
    const bool is_rendezvous = may_be_rendezvous(send.header.type) && send.length > eager_max;
    if (!is_fenced_off && !send.report.on_success && !expects_data(send) && !is_rendezvous) continue;
    has_gap = true;
    finish(send, Status(FI_ECANCELED));
  }
}

void Outbox::fail_all(Status status) {
  direct_below_ = 0;
  while (!awaiting_.empty()) finish(take_awaiting(), status);
  while (!queued_.empty()) finish(queued_.front(), status);
}

void Outbox::adopt(Outbox& other) {
  for (Send& send : other.queued_) send.outbox = this;
  queued_.splice(queued_.end(), other.queued_);
  queued_count_ += std::exchange(other.queued_count_, 0);
  direct_below_ = 0;
  channel_.flush_soon();
}

}  // namespace tether
