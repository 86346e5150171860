// The eager protocol: a message, or a short write, read or atomic, is one frame.
//
//  1. The sender writes the frame, with send_eager().
//  2. The receiver copies the payload out of the link's buffer, in ReceiveRequests::deliver() or RmaTarget.
#pragma once

#include "link/stream.hpp"

namespace tether {

// Word by word: a wide load of a header that was put together on the stack would wait for earlier stores.
[[gnu::always_inline]] inline void write_header(std::byte* head, const MessageHeader& header) {
  const std::array<uint8_t, 8> first_word{static_cast<uint8_t>(header.type), header.flags, header.range_count,
                                          header.operation, header.datatype};
  copy_bytes(head, bytes_of(first_word));
  copy_bytes(head + offsetof(MessageHeader, tag), bytes_of(uint64_t{header.tag}));
  copy_bytes(head + offsetof(MessageHeader, data), bytes_of(uint64_t{header.data}));
}

// Into the room that `stream` has ready.
[[gnu::always_inline]] inline void send_eager_in_place(Stream& stream, const MessageHeader& header,
                                                       Bytes payload) {
  std::byte* const room = stream.ready_room();
  write_header(room, header);
  copy_few_bytes(room + sizeof header, payload);
  stream.commit_ready_room(sizeof header + payload.size());
}

// It is inlined into each of the program's calls, so a short message goes from its registers to the link.
[[gnu::always_inline]] inline Posted send_eager(Stream& stream, const MessageHeader& header, Iov payload,
                                                size_t length, Loan loan = kNoLoan, Bytes ranges = {}) {
  // The layers below put their own headers in the head too.
  constexpr size_t kLongestInHead = kLargestHead - 64;
  static_assert(kIovLimit * sizeof(RemoteRange) <= kLongestInHead);
  // Gives the place for the payload.
  const auto reserve = [&](size_t in_head) __attribute__((always_inline)) -> std::byte* {
    std::byte* const head =
        stream.reserve(FrameKind::kLasting, sizeof header + ranges.size() + in_head, length - in_head);
    if (head == nullptr) return nullptr;
    write_header(head, header);
    copy_few_bytes(head + sizeof header, ranges);
    return head + sizeof header + ranges.size();
  };
  Posted posted = Posted::kRefused;
  if (payload.size() != 1 || length > kLongestInHead - ranges.size()) {
    if (reserve(0) != nullptr) posted = stream.commit(payload, loan);
  } else if (std::byte* const place = reserve(length)) [[likely]] {
    copy_few_bytes(place, {bytes_in(payload.front()).data(), length});
    posted = stream.commit({}, kNoLoan);
  }
  return posted;
}

}  // namespace tether
