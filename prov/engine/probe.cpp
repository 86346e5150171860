// The part of the receive queue that looks at an unexpected message before it is received: peek, claim and
// discard.
#include "engine/receive_queue.hpp"

namespace tether {

void ReceiveQueue::peek(const ReceiveArguments& arguments, AfterPeek after) {
  Queues& queues = queues_[arguments.tagged];
  Unexpected* const unexpected = find_unexpected(queues, arguments.pattern);
  const Reservation room(resources_.completers.receive.queue);
  // A program that peeks until a message comes is waiting, as it would be with a posted receive.
  const Peer* const source = arguments.pattern.wanted.source;
  if (unexpected == nullptr && (source == nullptr || source->grant().is_spent())) resources_.note_waiting();
  if (unexpected != nullptr && after == AfterPeek::kClaim)
    claimed_.emplace(arguments.report.context, unexpected);
  const Report& report = arguments.report;
  resources_.completers.receive.write_uncounted(report, unexpected != nullptr
                                                            ? completion_for(report, unexpected->message)
                                                            : Completion{.context = report.context,
                                                                         .flags = report.flags,
                                                                         .tag = arguments.pattern.wanted.tag,
                                                                         .error = FI_ENOMSG});
  if (unexpected == nullptr || after == AfterPeek::kLeave) return;
  queues.unexpected.remove(*unexpected);
  if (after == AfterPeek::kDiscard) discard(*unexpected);
}

Status ReceiveQueue::take_claimed(const ReceiveArguments& arguments, bool discard_it) {
  const auto claim = claimed_.find(arguments.report.context);
  if (claim == claimed_.end()) return Status(FI_EINVAL);
  Unexpected& unexpected = *claim->second;
  if (discard_it) {
    const Reservation room(resources_.completers.receive.queue);
    resources_.completers.receive.write_uncounted(arguments.report,
                                                  completion_for(arguments.report, unexpected.message));
    discard(unexpected);
  } else {
    deliver(make_receive(arguments), unexpected.message);
    release(unexpected);
  }
  claimed_.erase(claim);
  return {};
}

void ReceiveQueue::discard(Unexpected& unexpected) {
  const Message& message = unexpected.message;
  if (message.header.type == FrameType::kStart) message.peer.decline(message);
  release(unexpected);
}

}  // namespace tether
