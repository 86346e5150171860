// The streamed protocol, as the sender of a message runs it. receiver.hpp has the other side.
//
//  1. A header gives the message's length.
//  2. Its pieces follow at once, as lasting frames. No other request comes between them.
//  3. It is complete as an eager message is. If it is given up before its last piece, a refusal takes the
//     place of the rest.
#pragma once

#include "proto/select.hpp"
#include "proto/send_request.hpp"

namespace tether {

class StreamedSender {
 public:
  StreamedSender(Session& session, SendRequests& requests) : session_(session), requests_(requests) {}

  // Only while idle. False if the stream has refused it.
  bool send_header(const SendRequest& request) {
    MessageHeader header = request.header;
    header.type = FrameType::kStreamed;
    sent_ = 0;
    return is_taken(session_.send(FrameKind::kLeading, bytes_of(StreamedFrame{header, request.length})));
  }

  // Sends the pieces of `request` that are left. Gives what became of the last that it tried. They ask for
  // the ack, since whether one is needed depends on the link that carries the last of them.
  Posted send_pieces(const SendRequest& request, Loan loan, bool wants_ack) {
    const PieceFrame frame{.flags = wants_ack ? MessageHeader::kWantsAck : uint8_t{0}};
    const StreamLimits& limits = session_.stream()->limits();
    const size_t longest =
        piece_length(request.length, limits, std::min(limits.longest_piece, kLargestEager - 1024));
    Posted posted = Posted::kAccepted;
    while (is_taken(posted) && sent_ < request.length) {
      const Bytes rest = contiguous_at(view_of(request.iov), sent_);
      const Bytes piece = rest.first(std::min(rest.size(), longest));
      const FrameKind kind =
          sent_ + piece.size() < request.length ? FrameKind::kLeading : FrameKind::kLasting;
      posted = session_.send(kind, bytes_of(frame), std::array{iovec_of(piece)}, loan);
      if (is_taken(posted)) sent_ += piece.size();
    }
    return posted;
  }

  // Fails the message that is under way, if there is one, at both ends.
  void give_up(Status status, Refusal why) {
    if (requests_.count(SendRequest::kStreaming) == 0) return;
    requests_.end_loans();
    owed_refusal_ = why;
    requests_.finish(requests_.in(SendRequest::kStreaming).front(), status);
  }

  // It must precede the next request. False if the stream has refused it.
  bool send_owed_refusal() {
    if (owed_refusal_ == Refusal::kNone) return true;
    if (!is_taken(session_.send(FrameKind::kLasting, bytes_of(PieceFrame{.refusal = owed_refusal_}))))
      return false;
    owed_refusal_ = Refusal::kNone;
    return true;
  }

 private:
  Session& session_;
  SendRequests& requests_;
  size_t sent_ = 0;  // of the message that is under way
  Refusal owed_refusal_ = Refusal::kNone;
};

}  // namespace tether
