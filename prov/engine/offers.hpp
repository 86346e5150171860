// The sender's side of rendezvous with one peer: offers a buffer, serves pulls, and completes on FIN.
#pragma once

#include "engine/channel.hpp"

namespace tether {

class Offers {
 public:
  explicit Offers(Channel& channel) : channel_(channel) {}

  // Sends the start frame. If it is accepted, `send` is ours.
  Posted offer(Send& send);

  // False for a frame that no honest peer sends.
  bool on_pull(const PullFrame& pull);
  void on_fin(const FinFrame& fin);
  void on_returned(Token token);

  bool has_pulls() const { return !pulls_.empty(); }
  void serve_pulls();
  // For a closing endpoint: the peer gets no more of any buffer.
  void withdraw_all();
  // Once the link is gone. Without `loud`, only sends that asked for a completion are reported.
  void fail_all(Status status, bool loud);

 private:
  uint32_t alignment() const;
  Send* find(Handle handle) const;
  void revoke(Send& send);
  void finish(Send& send);

  Channel& channel_;
  List<Send, &Send::hook> offered_;
  std::vector<PullFrame> pulls_;  // what is left of each, oldest first
};

}  // namespace tether
