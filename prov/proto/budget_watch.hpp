// Lets the budgets for unexpected messages grow when the program cannot go on otherwise, and else warns that
// they hold a peer back.
#pragma once

#include "proto/peer.hpp"
#include "session/connection_manager.hpp"

namespace tether {

class BudgetWatch {
 public:
  BudgetWatch(Budget& budget, ReceiveQueue& receive_queue, ConnectionManager& manager,
              const std::list<Peer>& peers);

 private:
  void look_soon();
  void look();
  bool has_room_for_a_peer();

  Budget& budget_;
  ReceiveQueue& receive_queue_;
  EventLoop& loop_;
  const std::list<Peer>& peers_;
  uint64_t releases_ = 0;  // when the next look was asked for
  bool has_warned_ = false;
  Task look_{Callback<>::to<&BudgetWatch::look>(this)};
};

}  // namespace tether
