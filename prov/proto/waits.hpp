// What an endpoint is waiting for, as text for the user of a job that is stuck.
#pragma once

#include <map>

#include "proto/send_request.hpp"
#include "proto/source.hpp"

namespace tether {

class Waits {
 public:
  enum class Kind { kPosted, kUnexpected, kFetching, kOffered, kQueued, kHeld, kUnanswered };

  // Operations that agree in all of this share a line.
  struct Key {
    Kind kind;
    const Source* peer;  // null: any
    const char* operation;
    std::optional<uint64_t> tag = {};
    uint64_t ignore = 0;
  };

  // `table` may be null.
  explicit Waits(const AddressTable* table) : table_(table) {}

  void add(const Key& key, size_t bytes);
  void add(SendRequests& requests, const Source& peer);
  // Empty if there is nothing.
  std::string text() const;

 private:
  struct Group {
    Key key;
    size_t count = 0;
    size_t bytes = 0;
  };
  using Order = std::tuple<fi_addr_t, const Source*, std::string_view, std::optional<uint64_t>, uint64_t>;

  const AddressTable* table_;
  std::map<Kind, std::map<Order, Group>> groups_;
};

}  // namespace tether
