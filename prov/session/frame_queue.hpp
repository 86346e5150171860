// Copies of frames, oldest first, and the memory that they cost. A steady exchange allocates little.
#pragma once

#include <list>

#include "base/buffer_pool.hpp"
#include "base/iov.hpp"

namespace tether {

class FrameQueue {
 public:
  struct Frame {
    size_t length() const { return bytes.size() + lent.size(); }

    std::vector<std::byte> bytes;
    Bytes lent;        // the rest, while it lies in its owner's memory; `bytes` has room for it
    uint8_t kind = 0;  // for the queue's owner
  };
  using Position = std::list<Frame>::iterator;

  explicit FrameQueue(BufferPool& buffers) : buffers_(buffers) {}

  static size_t cost_of(size_t length) { return length + kOverhead; }

  bool empty() const { return frames_.empty(); }
  size_t size() const { return frames_.size(); }
  size_t cost() const { return cost_; }
  // The length of a frame must not be changed.
  Position begin() { return frames_.begin(); }
  Position end() { return frames_.end(); }
  const std::list<Frame>& frames() const { return frames_; }

  // A frame joins the queue in three steps, of which only this first one can fail.
  void reserve(size_t length) {
    if (spare_.empty()) spare_.emplace_back();
    Frame& frame = spare_.front();
    shorten(frame);  // after one that was refused
    frame.bytes.clear();
    length > kLongestSpare ? void(frame.bytes = buffers_.take(length)) : frame.bytes.reserve(length);
  }
  void write_head(Bytes head) { spare_.front().bytes.assign(head.begin(), head.end()); }
  void push_copy(Iov payload, uint8_t kind = 0) {
    append(spare_.front().bytes, payload);
    push_loan({}, kind);
  }
  void push_loan(Bytes payload, uint8_t kind) {
    spare_.front().kind = kind;
    spare_.front().lent = payload;
    lent_ += payload.size();
    cost_ += cost_of(spare_.front().length());
    frames_.splice(frames_.end(), spare_, spare_.begin());
  }
  void end_loans() {
    for (auto frame = frames_.rbegin(); lent_ > 0; ++frame) {
      lent_ -= frame->lent.size();
      append(frame->bytes, std::array{iovec_of(std::exchange(frame->lent, {}))});
    }
  }

  void pop_front() { erase(frames_.begin()); }
  Position erase(Position frame) {
    cost_ -= cost_of(frame->length());
    lent_ -= frame->lent.size();
    shorten(*frame);
    if (spare_.size() >= kMostSpares) return frames_.erase(frame);
    spare_.splice(spare_.begin(), frames_, frame++);
    return frame;
  }

 private:
  static constexpr size_t kOverhead = 64;  // the node, and the allocator's headers
  static constexpr size_t kMostSpares = 8;
  static constexpr size_t kLongestSpare = 256;

  void shorten(Frame& frame) {
    if (frame.bytes.capacity() > kLongestSpare) buffers_.give(std::move(frame.bytes));
  }

  BufferPool& buffers_;

  std::list<Frame> frames_;
  std::list<Frame> spare_;
  size_t cost_ = 0;
  size_t lent_ = 0;  // bytes
};

}  // namespace tether
