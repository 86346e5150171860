// The part of the inbox that looks at an unexpected message before it is received: peek, claim and discard.
#include "engine/inbox.hpp"

namespace tether {

void Inbox::peek(const ReceiveArguments& arguments, AfterPeek after) {
  UnexpectedQueue& queue = queues_[arguments.tagged].unexpected;
  auto* const unexpected = static_cast<Unexpected*>(queue.find(arguments.pattern));
  const Report& report = arguments.report;
  resources_.completers.receive.write_uncounted(report, unexpected != nullptr
                                                            ? completion_for(report, unexpected->message)
                                                            : Completion{.context = report.context,
                                                                         .flags = report.flags,
                                                                         .tag = arguments.pattern.wanted.tag,
                                                                         .error = FI_ENOMSG});
  if (unexpected == nullptr || after == AfterPeek::kLeave) return;
  if (after == AfterPeek::kClaim) claimed_.emplace(arguments.report.context, unexpected);
  queue.remove(*unexpected);
  if (after == AfterPeek::kDiscard) discard(*unexpected);
}

Status Inbox::take_claimed(const ReceiveArguments& arguments, bool discard_it) {
  const auto claim = claimed_.extract(arguments.report.context);
  if (claim.empty()) return Status(FI_EINVAL);
  Unexpected& unexpected = *claim.mapped();
  if (discard_it) {
    resources_.completers.receive.write_uncounted(arguments.report,
                                                  completion_for(arguments.report, unexpected.message));
    discard(unexpected);
  } else {
    deliver(receives_.acquire(arguments), unexpected.message);
    release(unexpected);
  }
  return {};
}

void Inbox::discard(Unexpected& unexpected) {
  const Message& message = unexpected.message;
  if (message.header.type == FrameType::kStart) message.peer.decline(message);
  release(unexpected);
}

}  // namespace tether
