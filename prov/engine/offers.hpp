// The sender's side of rendezvous with one peer: offers a buffer, serves pulls, and ends on FIN.
#pragma once

#include "engine/channel.hpp"

namespace tether {

class Offers {
 public:
  explicit Offers(Channel& channel) : channel_(channel) {}

  enum class Use {
    kMessage,
    kParked,    // a message that outlasts a close
    kAccess,    // a write or a read, so the peer has a place for the bytes
    kLateReply  // a read; its start frame alone may still wait for the link when `send_start` returns
  };

  // Opens `source` to the peer, if `send_start` takes the body of the start frame and gives true.
  // `on_finished` then says when the peer, or its link, is done with it.
  template <class SendStart>
  std::optional<Handle> open(const Buffers& source, Callback<Status> on_finished, Use use,
                             SendStart send_start) {
    std::unique_ptr<Offer, Discard> offer(&channel_.resources().pools.offers.acquire(), Discard{this});
    offer->on_finished = on_finished;
    offer->outlasts_close = use == Use::kParked;
    offer->is_pushed = may_push(source.iov, use);
    const StartBody start = expose(*offer, source);
    if (!(offer->is_pushed ? push(*offer, [&] { return send_start(start.iov()); }) : send_start(start.iov())))
      return std::nullopt;
    return Pool<Offer>::handle_of(*offer.release());
  }
  // The memory is not touched again, and the peer's fetch fails.
  void withdraw(Handle offer, Refusal why);

  // A pull or a check. False for a frame that no honest peer sends.
  bool on_pull(const PullFrame& pull);
  void on_fin(const FinFrame& fin);
  void on_returned(Token token);

  bool is_idle() const { return offered_.empty(); }
  Transit transit() const;
  bool has_pulls() const { return !pulls_.empty(); }
  void serve_pulls();
  // The peer asks again on the next link.
  void on_interrupted() { pulls_.clear(); }

  // For a closing endpoint, whose goodbye tells the peer. Their operations are cancelled at once.
  void withdraw_for_close();
  // For when the goodbye has to wait.
  void announce_withdrawals();
  // The peer wants none of them any longer, or the link is gone.
  void fail_all(Status status);

 private:
  struct Discard {
    void operator()(Offer* offer) const;
    Offers* offers;
  };

  uint32_t alignment() const;
  bool may_push(Iov source, Use use);
  bool push(Offer& offer, const std::function<bool()>& send_start);
  StartBody expose(Offer& offer, const Buffers& source);
  size_t piece_of(const Offer& offer) const;
  Offer* find(Handle handle) const;
  void note_pull(Offer& offer, uint64_t offset);
  void announce_withdrawal(const Offer& offer, Control why);
  void answer_check(const Offer& offer, const PullFrame& check);
  void revoke(Offer& offer, Refusal why);
  void finish(Offer& offer, Status outcome);

  Channel& channel_;
  List<Offer, &Offer::hook> offered_;
  std::vector<PullFrame> pulls_;  // what is left of each, oldest first
  size_t open_ = 0;               // of `offered_`
  uint64_t progress_ = 0;         // how often pulled bytes are known to have got through
  uint32_t unpushed_ = 0;         // offers that are still to go without a push
};

}  // namespace tether
