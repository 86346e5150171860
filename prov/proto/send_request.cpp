// What becomes of the requests to one peer: they wait for answers, and are completed.
//
// Remote accesses always wait for an answer, since only the target can check a key. A plain ack serves
// for many of them at once; a refusal, or data, comes as a reply ahead of it.
#include "proto/send_request.hpp"

namespace tether {
namespace {

size_t copy_for_rendezvous_of(const SendRequest& request) {
  const bool is_rendezvous = request.stage == SendRequest::kRtsSent || request.stage == SendRequest::kParked;
  return request.copy && is_rendezvous ? request.length : 0;
}

}  // namespace

SendRequest::SendRequest(SendRequests& its_owner, const SendArguments& arguments, CompletionQueue* queue)
    : owner(&its_owner),
      header(arguments.header),
      ranges(arguments.ranges.begin(), arguments.ranges.end()),
      iov(arguments.iov.begin(), arguments.iov.end()),
      length(arguments.length),
      results(arguments.results.begin(), arguments.results.end()),
      descs(arguments.descs.begin(), arguments.descs.end()),
      report(arguments.report),
      level(arguments.level),
      inject(arguments.inject),
      fence(arguments.fence),
      room(queue) {
  header.range_count = static_cast<uint8_t>(ranges.size());
}

void SendRequest::copy_if_injected() {
  if (!inject || copy) return;
  copy = std::make_unique_for_overwrite<std::byte[]>(length);
  gather(copy.get(), view_of(iov));
  iov.assign(1, {copy.get(), length});
}

void SendRequest::finish(Status status) { owner->finish(*this, status); }

void SendRequest::on_direct_part(Status status) {
  auto& direct = std::get<DirectTransfer>(transfer);
  direct.has_failed = direct.has_failed || !status.ok();
  if (--direct.outstanding == 0) direct.has_failed ? owner->try_again(*this) : finish({});
}

SendRequest& SendRequests::add(const SendArguments& arguments) {
  SendRequest& request =
      context_.pool.acquire(*this, arguments, context_.completers.of(arguments.report.flags).queue);
  in(SendRequest::kQueued).push_back(request);
  ++counts_[SendRequest::kQueued];
  return request;
}

void SendRequests::leave_stage(SendRequest& request) {
  request.hook.unlink();
  --counts_[request.stage];
  copied_bytes_ -= copy_for_rendezvous_of(request);
}

void SendRequests::move(SendRequest& request, Stage stage) {
  request.owner->leave_stage(request);
  request.owner = this;
  request.stage = stage;
  in(stage).push_back(request);
  ++counts_[stage];
  copied_bytes_ += copy_for_rendezvous_of(request);
  if (stage == SendRequest::kLent) session_.loop().soon(end_loans_);
}

void SendRequests::adopt(SendRequests& other) {
  while (other.count(SendRequest::kQueued) > 0)
    move(other.in(SendRequest::kQueued).front(), SendRequest::kQueued);
}

bool SendRequests::on_answer(const AnswerFrame& answer, Bytes body) {
  if (answer.accepted > sent_) return false;
  confirmed_ = answer.accepted;
  const bool is_reply = answer.type == FrameType::kReply || answer.type == FrameType::kReplyRts;
  for (Requests& awaiting = in(SendRequest::kAwaiting);
       !awaiting.empty() && awaiting.front().sequence <= answer.accepted;) {
    if (is_reply && awaiting.front().sequence == answer.accepted)
      return on_reply(awaiting.front(), answer, body);
    if (awaiting.front().expects_data()) return false;
    finish(awaiting.front(), {});
  }
  return !is_reply || state_ == State::kClosing;  // closing has cancelled what it replies to
}

bool SendRequests::on_reply(SendRequest& request, const AnswerFrame& answer, Bytes body) {
  const Iov results = view_of(request.results);
  if (answer.type == FrameType::kReplyRts) {
    const auto rts = Rts::decode(body);
    if (!rts || rts->length != total_length(results)) return false;
    session_.statistics().bytes += rts->length;
    move(request, SendRequest::kAccessing);
    receiver_.on_rts(*rts);
    receiver_.start(request.transfer.emplace<IncomingTransfer>(
                        results, view_of(request.descs), Callback<Status>::to<&SendRequest::finish>(&request),
                        Control::kOwn),
                    *rts);
    return true;
  }
  if (answer.refusal == Refusal::kNone) {
    if (body.size() != total_length(results)) return false;
    session_.statistics().bytes += body.size();
    scatter(results, 0, body);
  }
  finish(request, status_of(answer.refusal));
  return true;
}

// It goes ahead of any fence that waits for it.
void SendRequests::try_again(SendRequest& request) {
  if (state_ != State::kOpen)
    return finish(request, Status(state_ == State::kClosing ? FI_ECANCELED : FI_ESHUTDOWN));
  move(request, SendRequest::kQueued);
  Requests& queued = in(SendRequest::kQueued);
  queued.splice(queued.begin(), queued, queued.iterator_to(request));
  on_change_();
}

void SendRequests::end_loans() {
  if (count(SendRequest::kLent, SendRequest::kStreaming) > 0 && session_.stream() != nullptr)
    session_.stream()->recall(kEagerLoan);
  while (count(SendRequest::kLent) > 0) finish(in(SendRequest::kLent).front(), {});
}

void SendRequests::cancel(SendRequest& request) {
  finish(request, Status(FI_ECANCELED));
  on_change_();
}

void SendRequests::finish(SendRequest& request, Status status) {
  const bool had_left = request.stage > SendRequest::kLent;
  if (request.stage != SendRequest::kCancelled) complete(request.report, status);
  release(request);
  if (state_ == State::kClosing || (had_left && count(SendRequest::kQueued, SendRequest::kHeld) > 0))
    on_change_();
}

void SendRequests::release(SendRequest& request) {
  leave_stage(request);
  context_.pool.release(request);
}

// A peer that closed its endpoint is no failure, and MPI libraries take most error entries for fatal.
void SendRequests::complete(const Report& report, Status status) const {
  const Completer& completer = context_.completers.of(report.flags);
  if (status.ok()) return completer.write_success(report);
  const bool is_no_news =
      status.error() == FI_ESHUTDOWN || (state_ == State::kClosing && status.error() == FI_ECANCELED);
  is_no_news ? completer.write_if_wanted(report, status, session_.address())
             : completer.write_failure(report, status, session_.address());
}

}  // namespace tether
