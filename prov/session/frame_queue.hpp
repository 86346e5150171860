// Copies of frames, oldest first, and the memory that they cost.
#pragma once

#include <boost/container/deque.hpp>
#include <vector>

namespace tether {

class FrameQueue {
 public:
  using Frame = std::vector<std::byte>;

  static size_t cost_of(size_t length) { return length + kOverhead; }

  bool empty() const { return frames_.empty(); }
  size_t size() const { return frames_.size(); }
  size_t cost() const { return cost_; }
  auto begin() const { return frames_.begin(); }
  auto end() const { return frames_.end(); }
  // Its length must not be changed.
  Frame& operator[](size_t index) { return frames_[index]; }

  Frame& push_back(Frame frame) {
    Frame& added = frames_.emplace_back(std::move(frame));
    cost_ += cost_of(added.size());
    return added;
  }
  void pop_back() {
    cost_ -= cost_of(frames_.back().size());
    frames_.pop_back();
  }
  void pop_front() {
    cost_ -= cost_of(frames_.front().size());
    frames_.pop_front();
  }

 private:
  static constexpr size_t kOverhead = 48;  // the vector, and the allocator's header and rounding

  boost::container::deque<Frame> frames_;  // unlike the standard one, it allocates nothing until it is used
  size_t cost_ = 0;
};

}  // namespace tether
