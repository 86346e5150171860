// An endpoint's receives and unexpected messages, and what happens when they meet.
#include "engine/inbox.hpp"

#include "engine/peer.hpp"

namespace tether {

Inbox::Receive::Receive(Inbox& its_inbox, const ReceiveArguments& arguments)
    : inbox(its_inbox), report(arguments.report), iov(arguments.iov.begin(), arguments.iov.end()) {
  pattern = arguments.pattern;
}

Inbox::Unexpected::Unexpected(const Message& arrived)
    : body(arrived.body.begin(), arrived.body.end()),
      message{arrived.peer, arrived.header, {body.data(), body.size()}, arrived.length} {
  envelope = {&arrived.peer, arrived.header.tag};
}

void Inbox::post(const ReceiveArguments& arguments) {
  match_or_queue(receives_.acquire(*this, arguments), queues_[arguments.tagged]);
}

void Inbox::match_or_queue(Receive& receive, Queues& queues) {
  if (auto* const unexpected = static_cast<Unexpected*>(queues.unexpected.find(receive.pattern))) {
    queues.unexpected.remove(*unexpected);
    deliver(receive, unexpected->message);
    return unexpected_.release(*unexpected);
  }
  const Peer* const source = receive.pattern.wanted.source;
  if (source != nullptr && source->state() == Session::State::kDead) [[unlikely]] {
    return fail(receive, source->cause());
  }
  queues.posted.push(receive);
}

void Inbox::on_message(const Message& message) {
  Queues& queues = queues_[message.header.has(MessageHeader::kTagged)];
  if (PostedEntry* const receive = queues.posted.take({&message.peer, message.header.tag})) [[likely]] {
    return deliver(static_cast<Receive&>(*receive), message);
  }
  queues.unexpected.push(unexpected_.acquire(message));
}

inline Completion Inbox::completion_for(const Report& report, const Message& message) const {
  const bool has_data = message.header.has(MessageHeader::kHasData);
  return {.context = report.context,
          .flags = report.flags | (has_data ? FI_REMOTE_CQ_DATA : 0),
          .length = message.length,
          .buffer = nullptr,
          .data = has_data ? message.header.data : 0,
          .tag = message.header.tag,
          .source = sources_ != nullptr ? message.peer.index_in(*sources_) : FI_ADDR_NOTAVAIL,
          .overflow = 0,
          .error = 0};
}

void Inbox::deliver(Receive& receive, const Message& message) {
  Completion completion = completion_for(receive.report, message);
  const size_t room = total_length(view_of(receive.iov));
  if (message.length > room) [[unlikely]] {
    completion.length = room;
    completion.overflow = message.length - room;
    completion.error = FI_ETRUNC;
  }
  if (message.header.type == FrameType::kStart) {
    receive.completion = completion;
    return fetch(receive, message);
  }
  scatter(view_of(receive.iov), 0, message.body);
  resources_.receive.write(receive.report, completion);
  receives_.release(receive);
}

void Inbox::fetch(Receive& receive, const Message& message) {
  // A frame in shared memory may have changed since it was checked.
  const auto start = Start::decode(message.body);
  if (!start || start->length != message.length) return receive.on_fetched(Status(EPROTO));
  message.peer.fetch(*start, view_of(receive.iov), receive);
}

void Inbox::Receive::on_fetched(Status status) {
  if (!status.ok()) {
    completion.length = 0;
    completion.overflow = 0;
    completion.error = status.error();
  }
  inbox.resources_.receive.write(report, completion);
  inbox.receives_.release(*this);
}

void Inbox::fail(Receive& receive, Status status) {
  receive.completion = {receive.report.context,     receive.report.flags, 0, nullptr, 0,
                        receive.pattern.wanted.tag, FI_ADDR_NOTAVAIL,     0, 0};
  receive.on_fetched(status);
}

void Inbox::peek(const ReceiveArguments& arguments, AfterPeek after) {
  UnexpectedQueue& queue = queues_[arguments.tagged].unexpected;
  auto* const unexpected = static_cast<Unexpected*>(queue.find(arguments.pattern));
  if (unexpected == nullptr) return resources_.receive.write(arguments.report, Status(FI_ENOMSG));
  resources_.receive.write(arguments.report, completion_for(arguments.report, unexpected->message));
  if (after == AfterPeek::kLeave) return;
  if (after == AfterPeek::kClaim) claimed_.emplace(arguments.report.context, unexpected);
  queue.remove(*unexpected);
  if (after == AfterPeek::kDiscard) discard(*unexpected);
}

Status Inbox::take_claimed(const ReceiveArguments& arguments, bool discard_it) {
  const auto claim = claimed_.extract(arguments.report.context);
  if (claim.empty()) return Status(FI_EINVAL);
  Unexpected& unexpected = *claim.mapped();
  if (discard_it) {
    resources_.receive.write(arguments.report, completion_for(arguments.report, unexpected.message));
    discard(unexpected);
  } else {
    deliver(receives_.acquire(*this, arguments), unexpected.message);
    unexpected_.release(unexpected);
  }
  return {};
}

void Inbox::discard(Unexpected& unexpected) {
  const Message& message = unexpected.message;
  if (message.header.type == FrameType::kStart) {
    if (const auto start = Start::decode(message.body)) message.peer.decline(*start);
  }
  unexpected_.release(unexpected);
}

bool Inbox::cancel(const void* context) {
  for (Queues& queues : queues_) {
    for (PostedEntry& entry : queues.posted.entries()) {
      auto& receive = static_cast<Receive&>(entry);
      if (receive.report.context != context) continue;
      queues.posted.remove(receive);
      fail(receive, Status(FI_ECANCELED));
      return true;
    }
  }
  return false;
}

void Inbox::fail_receives_from(const Peer& peer, Status status) {
  for (Queues& queues : queues_) {
    for (auto next = queues.posted.entries().begin(); next != queues.posted.entries().end();) {
      auto& receive = static_cast<Receive&>(*next++);
      if (receive.pattern.wanted.source != &peer) continue;
      queues.posted.remove(receive);
      fail(receive, status);
    }
  }
}

// Posting them all again keeps their order, and lets them meet what `to` has sent already.
void Inbox::redirect(const Peer& from, const Peer& to) {
  for (Queues& queues : queues_) {
    std::vector<PostedEntry*> entries;
    for (PostedEntry& entry : queues.posted.entries()) entries.push_back(&entry);
    for (PostedEntry* entry : entries) {
      queues.posted.remove(*entry);
      if (entry->pattern.wanted.source == &from) entry->pattern.wanted.source = &to;
      match_or_queue(static_cast<Receive&>(*entry), queues);
    }
  }
}

}  // namespace tether
