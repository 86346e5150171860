// Lets the budgets for unexpected messages grow when the program cannot go on otherwise, and else warns that
// they hold a peer back.
#pragma once

#include "engine/inbox.hpp"
#include "session/switchboard.hpp"

namespace tether {

class BudgetWatch {
 public:
  BudgetWatch(Resources& resources, Inbox& inbox, Switchboard& switchboard);

 private:
  void look_soon();
  void look();
  bool has_room_for_a_peer();

  Resources& resources_;
  Inbox& inbox_;
  Switchboard& switchboard_;
  uint64_t releases_ = 0;  // when the next look was asked for
  bool has_warned_ = false;
  Task look_{Callback<>::to<&BudgetWatch::look>(this)};
};

}  // namespace tether
