// What follows the match of a receive: the copy or the rendezvous, and the completion.
#include "proto/receive_request.hpp"

namespace tether {

Pool<ReceiveRequest>& ReceiveRequests::pool() {
  while (spare_ != nullptr) pool_.release(*std::exchange(spare_, spare_->next_spare));
  return pool_;
}

ReceiveRequest& ReceiveRequests::add(const ReceiveArguments& arguments) {
  const bool is_plain = arguments.iov.size() == 1 && !arguments.multi_minimum &&
                        arguments.report.on_success && completes_plainly();
  if (is_plain && can_reuse()) return reuse(arguments);
  return pool_.acquire(arguments, completer_, only_ != nullptr ? completer_.queue : nullptr, is_plain);
}

void ReceiveRequests::release(ReceiveRequest& request) {
  if (!request.is_plain) return pool_.release(request);
  request.source_hook.unlink();
  request.rendezvous.reset();
  request.room.give_back();
  request.next_spare = std::exchange(spare_, &request);
}

void ReceiveRequests::deliver(ReceiveRequest& request, const Message& message) {
  if (request.is_plain && message.rts == nullptr && can_deliver_plainly(request, message)) {
    request.source_hook.unlink();
    return deliver_plainly(request, message);
  }
  const Completion completion = begin(request, message);
  if (message.rts != nullptr) {
    request.rendezvous.emplace(*this, request, message.source, completion);
    return message.source.receiver().start(request.rendezvous->transfer, *message.rts);
  }
  scatter(request.buffer(), 0, message.payload);
  complete(request, completion);
}

Completion ReceiveRequests::begin(ReceiveRequest& request, const Message& message) const {
  if (const Recipient& recipient = message.source.recipient(); only_ == nullptr) {
    request.completer = &recipient.completer;
    request.report.on_success |= recipient.reports_all;
    if (recipient.completer.queue != nullptr) request.room.renew(*recipient.completer.queue);
  }
  Completion completion = completion_for(request.report, message);
  const size_t room = total_length(request.buffer());
  if (message.length > room) {
    completion.length = room;
    completion.overflow = message.length - room;
    completion.error = FI_ETRUNC;
  } else if (message.source.is_refused_stranger()) {
    completion.error = FI_EADDRNOTAVAIL;
    completion.peer = &message.source.sender().session().address();
  }
  return completion;
}

void ReceiveRequests::describe(const Report& report, const Message& message) {
  const Recipient& recipient = message.source.recipient();
  recipient.completer.write_uncounted(
      {report.context, report.flags, report.on_success || recipient.reports_all},
      completion_for(report, message));
}

void ReceiveRequest::finish_rendezvous(Status status) {
  rendezvous->owner.finish(*this, rendezvous->completion, rendezvous->source, status);
}

void ReceiveRequests::finish(ReceiveRequest& request, Completion outcome, const Source& source,
                             Status status) {
  if (!status.ok()) {
    outcome.length = outcome.overflow = 0;
    outcome.error = status.error();
    outcome.peer = &source.session().address();
  }
  complete(request, outcome);
}

void ReceiveRequests::fail(ReceiveRequest& request, Status status) {
  if (request.multi) return retire(request, status);
  complete(request, {.context = request.report.context,
                     .flags = request.report.flags,
                     .tag = request.pattern.wanted.tag,
                     .error = status.error(),
                     .peer = request.source()});
}

void ReceiveRequests::complete(ReceiveRequest& request, Completion completion) {
  if (request.whole != nullptr) {
    completion.buffer = request.only.iov_base;
    complete_part(request, completion);
  } else {
    request.completer->write(request.report, completion);
  }
  release(request);
}

// A message that would be cut short in what is left may fit the next buffer, so it ends this one.
ReceiveRequests::Packing ReceiveRequests::pack(ReceiveRequest& buffer, const Message& message) {
  iovec& room = buffer.only;
  if (message.length > room.iov_len && buffer.multi->is_used) return {nullptr, true};
  const iovec place{room.iov_base, std::min(message.length, room.iov_len)};
  ReceiveRequest& part = add({false, {}, {&place, 1}, buffer.report, {}, buffer.descs()});
  part.is_plain = false;
  part.whole = &buffer;
  room = iovec_of(bytes_in(room).subspan(place.iov_len));
  buffer.multi->is_used = true;
  ++buffer.multi->holds;
  return {&part,
          room.iov_len < buffer.multi->minimum || room.iov_len == 0 || --buffer.multi->messages_left == 0};
}

// The release is reported whatever was asked for, and only once every message has landed.
void ReceiveRequests::retire(ReceiveRequest& buffer, Status status) {
  buffer.multi->end = status;
  if (--buffer.multi->holds > 0) return;
  const Report report{buffer.report.context, FI_MULTI_RECV | (status.ok() ? 0 : buffer.report.flags), true};
  completer_.write_uncounted(report, {.context = report.context,
                                      .flags = report.flags,
                                      .error = status.error(),
                                      .peer = status.ok() ? nullptr : buffer.source()});
  pool_.release(buffer);
}

void ReceiveRequests::complete_part(const ReceiveRequest& part, Completion& completion) {
  ReceiveRequest& buffer = *part.whole;
  // In a shared context the part's endpoint may have only a counter.
  const bool releases =
      buffer.multi->holds == 1 && buffer.multi->end.ok() && part.completer->queue != nullptr;
  if (releases) completion.flags |= FI_MULTI_RECV;
  part.completer->write({part.report.context, part.report.flags, part.report.on_success || releases},
                        completion);
  if (releases) return pool_.release(buffer);
  // Otherwise it still takes messages, has other parts, or has an error of its own to report.
  retire(buffer, buffer.multi->end);
}

}  // namespace tether
