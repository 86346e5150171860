// Writes frames to a TCP socket, and keeps what the socket does not take.
#pragma once

#include <tuple>
#include <vector>

#include "link/link.hpp"
#include "link/tcp/stream.hpp"

namespace tether {

class StreamWriter {
 public:
  explicit StreamWriter(int socket) : socket_(socket) {}

  // These two take the frame whatever the backlog is. An error is final.
  Status write(Bytes header, Iov payload, bool in_burst);
  // For a frame of a burst, which only joins the backlog. The caller must flush().
  void defer(Bytes header, Iov payload) {
    has_deferred_ = true;
    std::ignore = write(header, payload, true);
  }
  bool has_deferred() const { return has_deferred_; }
  // Meanwhile a frame may wait for write_bulk(), and share its system call.
  void expect_bulk(bool is_expected) { expects_bulk_ = is_expected; }
  bool expects_bulk() const { return expects_bulk_; }
  // Only while idle(). It borrows what the socket leaves of `payload`.
  Status write_bulk(uint64_t label, Bytes payload);
  Status flush();
  void recall();

  bool idle() const { return backlog() == 0 && !borrowing(); }
  bool borrowing() const { return !borrowed_.empty(); }
  size_t backlog() const { return backlog_.size() - backlog_sent_; }

  // Positions in the stream.
  uint64_t end() const { return taken_; }
  uint64_t end_of_last_frame() const { return end_of_last_frame_; }  // that was not bulk
  uint64_t acknowledged() const;                                     // by the peer's kernel

 private:
  Result<size_t> transmit(Iov parts);

  int socket_;
  bool expects_bulk_ = false;
  bool has_deferred_ = false;
  // What is still to go, in this order.
  std::vector<std::byte> lead_;  // the frame that waited for a bulk frame, and that one's prefix
  Bytes borrowed_;
  std::vector<std::byte> backlog_;
  size_t backlog_sent_ = 0;

  std::vector<std::byte> recalled_;
  uint64_t taken_ = 0;
  uint64_t sent_ = 0;
  uint64_t end_of_last_frame_ = 0;
};

}  // namespace tether
