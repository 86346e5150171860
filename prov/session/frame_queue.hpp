// Copies of frames, oldest first, and the memory that they cost. A steady exchange of short ones allocates
// nothing.
#pragma once

#include <list>

#include "base/iov.hpp"

namespace tether {

class FrameQueue {
 public:
  using Frame = std::vector<std::byte>;
  using Position = std::list<Frame>::iterator;

  static size_t cost_of(size_t length) { return length + kOverhead; }

  bool empty() const { return frames_.empty(); }
  size_t size() const { return frames_.size(); }
  size_t cost() const { return cost_; }
  // The length of a frame must not be changed.
  Position begin() { return frames_.begin(); }
  Position end() { return frames_.end(); }
  const std::list<Frame>& frames() const { return frames_; }

  Frame& push_back(std::initializer_list<Bytes> headers, Iov payload) {
    if (spare_.empty()) spare_.emplace_back();
    flatten_into(spare_.front(), headers, payload);
    frames_.splice(frames_.end(), spare_, spare_.begin());
    cost_ += cost_of(frames_.back().size());
    return frames_.back();
  }
  void pop_front() { erase(frames_.begin()); }
  void pop_back() { erase(std::prev(frames_.end())); }

  Position erase(Position frame) {
    cost_ -= cost_of(frame->size());
    if (spare_.size() == kMostSpares || frame->capacity() > kLongestSpare) return frames_.erase(frame);
    spare_.splice(spare_.begin(), frames_, frame++);
    return frame;
  }

 private:
  static constexpr size_t kOverhead = 64;  // the node, and the allocator's headers
  static constexpr size_t kMostSpares = 8;
  static constexpr size_t kLongestSpare = 256;

  std::list<Frame> frames_;
  std::list<Frame> spare_;
  size_t cost_ = 0;
};

}  // namespace tether
