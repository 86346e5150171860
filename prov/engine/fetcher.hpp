// The receiver's side of rendezvous with one peer: posts the planned reads, counts them, and retransmits.
#pragma once

#include "engine/channel.hpp"

namespace tether {

class Fetcher {
 public:
  explicit Fetcher(Channel& channel) : channel_(channel) {}

  // For each start frame, as it arrives.
  void on_start(const Start& start);
  // Copies as much of the message as `target` holds, and sends FIN. `target` must last until `on_finished`,
  // which may come before this returns.
  // That holds even if this throws, provided that fail_all() then follows.
  void fetch(const Start& start, const Buffers& target, Control fin, Callback<Status> on_finished);
  // Ends the fetch of that send, if there is one, as soon as the link has returned its reads.
  void abort(Handle send, Refusal refusal);

  bool is_idle() const { return fetches_.empty(); }
  Transit transit() const { return {progress_, !is_idle()}; }

  void on_read(Token token, Status status);
  std::byte* place(uint64_t label, size_t length);
  void on_placed(uint64_t label, size_t length);
  void on_unwritable(uint64_t label);
  void on_checksum(const ChecksumFrame& checksum);

  // The link is lost: what it left undone is asked for on the next one.
  void suspend();
  void resume();
  // For a closing endpoint: each fetch is cancelled, as soon as the link has returned its reads.
  void stop();
  // Once the link is gone.
  void fail_all(Status status);

 private:
  void abort(Fetch& fetch, Refusal refusal);
  void choose_way(Fetch& fetch);
  bool may_post() const {
    return !stopped_ && !suspended_ && descriptors_ < channel_.resources().params.descriptors;
  }
  void pump();
  void post_some(Fetch& fetch);
  void post_next(Fetch& fetch);
  bool post(TxDescriptor& descriptor);
  void land(TxDescriptor& descriptor);
  void deliver(TxDescriptor& descriptor);
  void take_back(TxDescriptor& pull);
  void fail(TxDescriptor& descriptor);
  void put_back(TxDescriptor& descriptor);
  void release(TxDescriptor& descriptor);
  void settle(Fetch& fetch);
  void finish(Fetch& fetch, Refusal refusal);
  void end(Fetch& fetch, Status status);
  void watch_pulls();
  void read_instead_of_pulling();
  void end_wait_for_pulls();
  bool can_read(const Fetch& fetch) const;
  uint64_t largest_piece(BulkWay way) const;
  TxDescriptor* find_pull(uint64_t label) const;
  bool takes_push(const Fetch& fetch, const Start& start) const;

  Channel& channel_;
  List<Fetch, &Fetch::hook> fetches_;
  List<Fetch, &Fetch::waiting_hook> waiting_;  // with reads to post, oldest first
  Tree<Fetch, &Fetch::name_hook, Fetch::Name> by_name_;
  List<TxDescriptor, &TxDescriptor::hook> pulls_;
  List<TxDescriptor, &TxDescriptor::hook> checks_;  // that have landed, and await their checksums
  uint32_t descriptors_ = 0;
  uint64_t progress_ = 0;  // pieces that have landed, whole or in part, and fetches that have ended
  bool suspended_ = false;
  bool stopped_ = false;

  std::optional<Handle> coming_push_;  // the send whose body is on its way, until a byte of that is dropped
  Handle push_ = 0;                    // the descriptor that takes it

  std::unique_ptr<BulkChoice> choice_;
  std::optional<Time> pulls_quiet_since_;
  Task watch_pulls_{Callback<>::to<&Fetcher::watch_pulls>(this)};
};

}  // namespace tether
