// An owned file descriptor that a forked child does not keep open.
#pragma once

#include <utility>

#include "base/status.hpp"

namespace tether {

// Peers learn of a death from a hang-up, which a child holding the same socket would hide.
class Fd {
 public:
  Fd() = default;
  // Takes the result of the call that made the descriptor. After a failure, errno is kept.
  explicit Fd(int number);
  Fd(Fd&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Fd();

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_ = -1;
};

// Another descriptor of the same file, which from here on never blocks.
Result<Fd> non_blocking_copy_of(int number);

// A descriptor that a library owns, and that a forked child must not keep open either.
class ForeignFd {
 public:
  explicit ForeignFd(int number);
  ForeignFd(const ForeignFd&) = delete;
  ForeignFd& operator=(const ForeignFd&) = delete;
  ~ForeignFd();

 private:
  int number_;
};

}  // namespace tether
