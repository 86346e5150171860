// An application's buffer: scattered between guard bytes, and poisoned once the provider has given it back.
#pragma once

#include "base/iov.hpp"

namespace tether::sim {

class Buffer {
 public:
  // Takes back the memory of all buffers. Each run gets the same addresses.
  static void start_run();

  Buffer() = default;
  Buffer(size_t length, size_t most_entries);

  Iov iov() const { return {iov_.data(), iov_.size()}; }
  size_t length() const { return total_length(iov()); }

  // Each `pattern` is other bytes.
  void fill(size_t pattern);
  bool starts_with(size_t pattern, size_t length) const;
  // Of a buffer with one entry.
  bool holds_at(size_t offset, size_t pattern, size_t length) const;
  bool is_blank_from(size_t offset) const;

  // False if a guard byte has changed. A second call does nothing.
  [[nodiscard]] bool poison();
  bool is_still_poisoned() const;

 private:
  MutableBytes extent_;
  boost::container::static_vector<iovec, 3> iov_;
  bool is_poisoned_ = false;
};

}  // namespace tether::sim
