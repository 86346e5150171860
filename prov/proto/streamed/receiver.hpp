// The streamed protocol, as the receiver of one peer's messages runs it. sender.hpp has the other side.
//
//  1. The header is matched. Without a receive for it, the message gets a buffer of its own.
//  2. Each piece is copied to its place as it comes. Nothing waits for the next one.
//  3. After the last, the receive is complete; or the buffered message arrives as an eager one would.
#pragma once

#include "proto/receive_queue.hpp"

namespace tether {

class StreamedReceiver {
 public:
  StreamedReceiver(ReceiveQueue& queue, BufferPool& buffers) : queue_(queue), buffers_(buffers) {}

  // Null unless one has begun, and has not ended.
  const Message* message() const { return message_ ? &*message_ : nullptr; }
  // Whether a receive waits for its pieces.
  bool is_matched() const { return request_ != nullptr; }

  void on_header(const Message& message) {
    request_ = queue_.match(message);
    if (request_ != nullptr) {
      completion_ = queue_.requests().begin(*request_, message);
    } else {
      buffer_ = buffers_.take(message.length);
      message.source.grant().hold(message.cost());
    }
    message_.emplace(message);
    received_ = 0;
  }

  // False for a piece that no honest peer sends.
  bool on_piece(Bytes piece) {
    if (!fits(received_, piece.size(), message_->length)) return false;
    is_matched() ? scatter(request_->buffer(), received_, piece)
                 : append(buffer_, std::array{iovec_of(piece)});
    received_ += piece.size();
    if (received_ == message_->length) end({});
    return true;
  }

  // After a failure, a message that no receive has matched is as if it had never been sent.
  void end(Status status) {
    if (!message_) return;
    Message message = *message_;
    message_.reset();
    if (is_matched())
      return queue_.requests().finish(*std::exchange(request_, nullptr), completion_, message.source, status);
    message.source.grant().release(message.cost());
    BufferPool::Buffer buffer = std::move(buffer_);
    if (status.ok()) {
      message.payload = buffer;
      ReceiveRequest* const request = queue_.match(message);
      if (request == nullptr) return queue_.keep(message, std::move(buffer));
      queue_.requests().deliver(*request, message);
    }
    buffers_.give(std::move(buffer));
  }

 private:
  ReceiveQueue& queue_;
  BufferPool& buffers_;
  std::optional<Message> message_;
  size_t received_ = 0;
  // It has the first two, or the third.
  ReceiveRequest* request_ = nullptr;
  Completion completion_;
  BufferPool::Buffer buffer_;
};

}  // namespace tether
