// Carries small fixed records between our processes, beside the provider that is being measured.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <type_traits>
#include <utility>

#include "util/common/system.hpp"

namespace tether::bench {

class Channel {
 public:
  static std::pair<Channel, Channel> make_pair();

  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  [[nodiscard]] int fd() const { return socket_.get(); }

  // True if `receive` would not block: a record has come, or the other end is closed.
  [[nodiscard]] bool ready(std::chrono::milliseconds wait = {}) const;

  template <typename Record>
  void send(const Record& record) const {
    static_assert(std::is_trivially_copyable_v<Record>);
    send_bytes(&record, sizeof record);
  }

  // Returns nothing if the other end is closed.
  template <typename Record>
  [[nodiscard]] std::optional<Record> receive() const {
    Record record{};
    if (!receive_bytes(&record, sizeof record)) return std::nullopt;
    return record;
  }

 private:
  void send_bytes(const void* bytes, std::size_t size) const;
  bool receive_bytes(void* bytes, std::size_t size) const;

  Descriptor socket_;
};

}  // namespace tether::bench
