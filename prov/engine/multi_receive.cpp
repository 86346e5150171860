// The part of the receive queue that packs messages into multi-receive buffers.
#include "engine/receive_queue.hpp"

namespace tether {

// A message that would be cut short in what is left may fit the next buffer, so it ends this one.
ReceiveQueue::Packing ReceiveQueue::pack(Receive& buffer, const Message& message) {
  iovec& room = buffer.only;
  if (message.length > room.iov_len && buffer.multi->is_used) return {nullptr, true};
  const iovec place{room.iov_base, std::min(message.length, room.iov_len)};
  Receive& part = make_receive({false, {}, {&place, 1}, buffer.report, {}, buffer.descriptor});
  part.whole = &buffer;
  room = iovec_of(bytes_in(room).subspan(place.iov_len));
  buffer.multi->is_used = true;
  ++buffer.multi->holds;
  return {&part,
          room.iov_len < buffer.multi->minimum || room.iov_len == 0 || --buffer.multi->messages_left == 0};
}

// A full buffer is in no queue by now, and may not outlive this. True if the message was taken.
bool ReceiveQueue::finish_packing(Receive& buffer, const Packing& packing, const Message& message) {
  if (packing.is_full) retire(buffer, {});
  if (packing.part != nullptr) deliver(*packing.part, message);
  return packing.part != nullptr;
}

// Packs what has arrived already. True if the buffer takes more.
bool ReceiveQueue::fill_multi(Receive& buffer, Queues& queues) {
  while (Unexpected* const unexpected = find_unexpected(queues, buffer.pattern)) {
    Packing packing{};
    try {
      packing = pack(buffer, unexpected->message);
    } catch (const std::bad_alloc&) {
      retire(buffer, Status(FI_ENOMEM));  // the message waits for the next buffer
      return false;
    }
    if (finish_packing(buffer, packing, unexpected->message)) {
      queues.unexpected.remove(*unexpected);
      release(*unexpected);
    }
    if (packing.is_full) return false;
  }
  return true;
}

// The release is reported whatever was asked for, and only once every message has landed.
void ReceiveQueue::retire(Receive& buffer, Status status) {
  buffer.multi->end = status;
  if (--buffer.multi->holds > 0) return;
  const Report report{buffer.report.context, FI_MULTI_RECV | (status.ok() ? 0 : buffer.report.flags), true};
  resources_.completers.receive.write_uncounted(report, {.context = report.context,
                                                         .flags = report.flags,
                                                         .error = status.error(),
                                                         .peer = status.ok() ? nullptr : buffer.source()});
  receives_.release(buffer);
}

void ReceiveQueue::complete_part(Receive& buffer, Completion& completion) {
  const bool releases = buffer.multi->holds == 1 && buffer.multi->end.ok();
  if (releases) completion.flags |= FI_MULTI_RECV;
  resources_.completers.receive.write(
      {buffer.report.context, buffer.report.flags, buffer.report.on_success || releases}, completion);
  if (releases) return receives_.release(buffer);
  // Otherwise it still takes messages, has other parts, or has an error of its own to report.
  retire(buffer, buffer.multi->end);
}

}  // namespace tether
