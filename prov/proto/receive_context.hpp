// The receives, the unexpected messages and their budget: those of one endpoint, or of all on a worker that
// share them.
#pragma once

#include "proto/budget_watch.hpp"

namespace tether {

class ReceiveContext : boost::noncopyable {
 public:
  // For that endpoint alone.
  ReceiveContext(EventLoop& loop, const Params& params, BufferPool& buffers, const Recipient& only)
      : budget_(params), queue_(only.completer, &only, budget_, buffers), watch_(budget_, queue_, loop) {}
  // For those that join.
  ReceiveContext(EventLoop& loop, const Params& params, BufferPool& buffers)
      : budget_(params), queue_(eldest_, nullptr, budget_, buffers), watch_(budget_, queue_, loop) {}

  Budget& budget() { return budget_; }
  ReceiveQueue& queue() { return queue_; }
  BudgetWatch& watch() { return watch_; }

  // Once it has its completion queue.
  void join(Recipient& recipient) {
    recipients_.push_back(recipient);
    find_eldest();
  }
  // Its unexpected messages go with it. Call it again for those that come while it closes.
  void leave(Recipient& recipient) {
    if (!queue_.requests().is_shared()) return;
    recipient.hook.unlink();
    queue_.drop_messages_for(recipient);
    find_eldest();
  }

 private:
  void find_eldest() {
    const auto eldest = std::ranges::find_if(
        recipients_, [](const Recipient& recipient) { return recipient.completer.queue != nullptr; });
    eldest_.queue = eldest != recipients_.end() ? eldest->completer.queue : nullptr;
  }

  List<Recipient, &Recipient::hook> recipients_;
  Completer eldest_;  // it gets the entries that belong to no message
  Budget budget_;
  ReceiveQueue queue_;
  BudgetWatch watch_;
};

}  // namespace tether
