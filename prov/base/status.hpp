// The outcome of a call that can fail: a libfabric error number, alone or in place of a value.
#pragma once

#include <rdma/fi_errno.h>

#include <cerrno>
#include <optional>
#include <utility>

namespace tether {

class [[nodiscard]] Status {
 public:
  constexpr Status() = default;
  // `error` is positive. Below 256, libfabric's numbers are the system's.
  constexpr explicit Status(int error) : error_(error) {}
  static Status from_errno() { return Status(errno); }

  constexpr bool ok() const { return error_ == 0; }
  constexpr int error() const { return error_; }
  // What a libfabric call returns.
  constexpr int code() const { return -error_; }
  const char* text() const { return fi_strerror(error_); }

  constexpr bool is_out_of_descriptors() const { return error_ == EMFILE || error_ == ENFILE; }
  constexpr bool is_out_of_memory() const { return error_ == ENOMEM || error_ == ENOBUFS; }
  constexpr bool is_exhaustion() const { return is_out_of_descriptors() || is_out_of_memory(); }

 private:
  int error_ = 0;
};

template <class T>
class [[nodiscard]] Result {
 public:
  Result(T&& value) : value_(std::move(value)) {}
  Result(const T& value) : value_(value) {}
  Result(Status failure) : status_(failure) {}

  bool ok() const { return value_.has_value(); }
  Status status() const { return status_; }
  T& operator*() { return *value_; }
  T* operator->() { return &*value_; }

 private:
  std::optional<T> value_;
  Status status_;
};

}  // namespace tether
