// Writes frames to a TCP socket, and keeps what the socket does not take.
#pragma once

#include <vector>

#include "link/stream.hpp"
#include "link/tcp/prefix.hpp"

namespace tether {

class TcpWriter {
 public:
  explicit TcpWriter(int socket) : socket_(socket) {}

  // When a frame goes to the socket.
  enum class Pace {
    kAlone,
    kInBurst,
    kDeferred,  // in a burst, and it only joins the backlog. The caller must flush().
    kWithNext   // if it is short, it may wait for the next frame or flush(), and share that system call
  };

  void begin_checking() { checked_ = TcpPrefix::kChecked; }

  // These two take the frame whatever the backlog is. An error is final.
  Status write(Bytes header, Iov payload, Pace pace);
  bool has_deferred() const { return has_deferred_; }
  bool has_lead() const { return !lead_.empty(); }
  // Only while idle(). It borrows what the socket leaves of `payload`.
  Status write_bulk(uint64_t label, Bytes payload);
  Status flush();
  // Copies what it borrows. EFAULT if that cannot be read.
  Status recall();

  bool idle() const { return backlog() == 0 && !borrowing(); }
  bool borrowing() const { return !borrowed_.empty(); }
  size_t backlog() const { return backlog_.size() - backlog_sent_; }

  // Positions in the stream.
  uint64_t end() const { return taken_; }
  uint64_t end_of_last_frame() const { return end_of_last_frame_; }  // that was not bulk
  uint64_t acknowledged() const;                                     // by the peer's kernel

 private:
  Result<size_t> transmit_behind_lead(Iov parts, bool has_more);
  Result<size_t> transmit(Iov parts, bool has_more);
  Status flush_borrowed();

  int socket_;
  uint32_t checked_ = 0;  // the flag of each prefix
  bool has_deferred_ = false;
  // What is still to go, in this order.
  std::vector<std::byte> lead_;  // a frame that waits for the next, and the prefix of a bulk frame
  Bytes borrowed_;
  std::vector<std::byte> backlog_;  // while a checked frame is borrowed, it starts with room for the CRC
  size_t backlog_sent_ = 0;

  uint32_t crc_ = 0;  // of what has been sent of the bulk frame
  std::vector<std::byte> recalled_;
  uint64_t taken_ = 0;
  uint64_t sent_ = 0;
  uint64_t end_of_last_frame_ = 0;
};

}  // namespace tether
