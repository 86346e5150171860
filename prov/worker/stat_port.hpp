// Where tether-stat asks a progress thread about its workers. tether-stat(1) has the protocol.
//
// It never waits for a caller, since the thread has peers to serve.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "base/fd.hpp"

namespace tether {

class StatPort : boost::noncopyable {
 public:
  using Describe = std::function<void(bool with_waits, std::string& answer)>;

  // Its events in `epoll` have it for their pointer. If it cannot listen, nobody can ask.
  StatPort(int epoll, Describe describe);

  // For each of those events.
  void on_ready();

 private:
  struct Call {
    Fd socket;
    std::string answer = {};  // empty until it has asked
    size_t sent = 0;
  };

  Status listen();
  bool watch(const Fd& socket);
  void accept_calls();
  bool is_over_after_a_turn(Call& call);

  int epoll_;
  Describe describe_;
  std::optional<uint64_t> rank_;
  Fd listener_;
  std::list<Call> calls_;  // oldest first
};

}  // namespace tether
