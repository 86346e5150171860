// An owned file descriptor that a forked child does not keep open.
#pragma once

#include <array>
#include <atomic>
#include <boost/core/noncopyable.hpp>
#include <cstdint>
#include <utility>

#include "base/status.hpp"

namespace tether {

// Changes in each forked child. Relaxed: it orders nothing, and changes before the child has a descriptor.
inline std::atomic<uint32_t> fork_generation = 0;

// Peers learn of a death from a hang-up, which a child holding the same socket would hide. In a child the
// number is the program's to close and reuse, so an inherited Fd neither uses nor closes it.
class Fd {
 public:
  Fd() = default;
  // Takes the result of the call that made the descriptor. After a failure, errno is kept. The number of a
  // closed standard stream is exchanged for another, and that can fail too.
  explicit Fd(int number);
  Fd(Fd&& other) noexcept : number_(std::exchange(other.number_, -1)), generation_(other.generation_) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(number_, other.number_);
    std::swap(generation_, other.generation_);
    return *this;
  }
  ~Fd();

  bool valid() const { return number_ >= 0; }
  int get() const { return generation_ == fork_generation.load(std::memory_order_relaxed) ? number_ : -1; }

 private:
  int number_ = -1;
  uint32_t generation_ = 0;
};

// `ulimit -n`.
size_t descriptor_limit();

// Another descriptor of the same file, which from here on never blocks.
Result<Fd> non_blocking_copy_of(int number);

// A descriptor that a library owns, and that a forked child must not keep open either.
class ForeignFd : boost::noncopyable {
 public:
  explicit ForeignFd(int number);
  ~ForeignFd();

 private:
  int number_;
  uint32_t generation_;
};

// Takes up the numbers of closed standard streams, around a call in which a library opens descriptors.
class StandardStreamsHold : boost::noncopyable {
 public:
  StandardStreamsHold();
  ~StandardStreamsHold();

 private:
  std::array<bool, 3> held_{};
};

}  // namespace tether
