// The eager protocol: a message, or a short write, read or atomic, is one frame.
//
//  1. The sender writes the frame, with send_eager().
//  2. The receiver copies the payload out of the link's buffer: see ReceiveQueue::on_message() and RmaTarget.
#pragma once

#include "session/session.hpp"

namespace tether {

// It is inlined into each of the program's calls, so a short message goes from its registers to the link.
[[gnu::always_inline]] inline Posted send_eager(Session& session, const MessageHeader& header, Iov payload,
                                                size_t length, Loan loan = kNoLoan) {
  // The layers below put their own headers in the head too.
  constexpr size_t kLongestInHead = kLargestHead - 64;
  const bool is_in_head = payload.size() == 1 && length <= kLongestInHead;
  Stream& stream = *session.stream();
  std::byte* const head =
      stream.reserve(FrameKind::kLasting, sizeof header + (is_in_head ? length : 0), is_in_head ? 0 : length);
  if (head == nullptr) [[unlikely]]
    return Posted::kRefused;
  copy_bytes(head, bytes_of(header));
  if (is_in_head) copy_few_bytes(head + sizeof header, bytes_in(payload.front()));
  const Posted posted = is_in_head ? stream.commit({}, kNoLoan) : stream.commit(payload, loan);
  if (is_taken(posted)) [[likely]] {
    ++session.statistics().frames;
    ++session.statistics().eager;
  }
  return posted;
}

}  // namespace tether
