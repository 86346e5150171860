// The sender's side of rendezvous with one peer: offers a buffer, serves pulls, and ends on FIN.
#pragma once

#include "engine/channel.hpp"

namespace tether {

class Offers {
 public:
  explicit Offers(Channel& channel) : channel_(channel) {}

  // Opens `source` to the peer. `on_finished` says when the peer, or its link, is done with it.
  Handle open(Iov source, Callback<Status> on_finished);
  // It refers to the offer.
  StartBody start_body(Handle offer) const;
  // Undoes open(), when the start frame was not sent.
  void discard(Handle offer);
  // The memory is not touched again, and the peer's fetch fails.
  void withdraw(Handle offer);

  // False for a frame that no honest peer sends.
  bool on_pull(const PullFrame& pull);
  void on_fin(const FinFrame& fin);
  void on_returned(Token token);

  bool has_pulls() const { return !pulls_.empty(); }
  void serve_pulls();
  // For a closing endpoint, whose goodbye tells the peer.
  void withdraw_all();
  // Once the link is gone.
  void fail_all(Status status);

 private:
  uint32_t alignment() const;
  Offer* find(Handle handle) const;
  void revoke(Offer& offer);
  void finish(Offer& offer, Status status);

  Channel& channel_;
  List<Offer, &Offer::hook> offered_;
  std::vector<PullFrame> pulls_;  // what is left of each, oldest first
};

}  // namespace tether
