// Holds message buffers, and fills and checks them.
//
// A message is a stamp and a body. The stamp is its serial number, cheap enough to write and check for
// every message while the clock runs. The body changes with each batch, and is checked between batches.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

namespace tether::bench {

// One buffer, and the room that a provider may use while an operation on it is pending.
struct Message {
  fi_context2 context{};  // First, so that a completion's context is the message.
  std::span<std::byte> bytes;

  void stamp(std::uint64_t serial) const {
    if (bytes.size() >= sizeof serial) {
      std::memcpy(bytes.data(), &serial, sizeof serial);
    } else {
      std::memcpy(bytes.data(), &serial, bytes.size());
    }
  }

  void check_stamp(std::uint64_t serial) const {
    std::uint64_t found = serial;
    if (bytes.size() >= sizeof found) {
      std::memcpy(&found, bytes.data(), sizeof found);
    } else {
      std::memcpy(&found, bytes.data(), bytes.size());
    }
    if (found != serial) [[unlikely]] {
      throw_wrong_stamp(serial);
    }
  }

  void fill_body(std::uint64_t batch) const;
  void check_body(std::uint64_t batch) const;

  // Write and read a whole body as fast as memory allows, for use while the clock runs.
  void paint_body(std::uint64_t serial) const;
  void check_paint(std::uint64_t serial) const;

 private:
  [[noreturn]] static void throw_wrong_stamp(std::uint64_t serial);
};

// Messages of one size, each on cache lines of its own, `offset` bytes from the start of the first.
class MessagePool {
 public:
  MessagePool(std::size_t count, std::size_t size, std::size_t offset);

  [[nodiscard]] std::span<Message> messages() { return messages_; }

 private:
  std::unique_ptr<std::byte, decltype(&std::free)> memory_{nullptr, std::free};
  std::vector<Message> messages_;
};

}  // namespace tether::bench
