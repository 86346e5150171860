// The protocol of one endpoint. It owns the peers and what they have in common, and finds the peer of an
// address.
#pragma once

#include "proto/peer.hpp"
#include "proto/receive_context.hpp"
#include "proto/stall_watch.hpp"
#include "session/connection_manager.hpp"

namespace tether {

// A worker's, for all of its endpoints. An endpoint that has wound down has nothing left in them.
struct RequestPools {
  Pool<SendRequest> sends;
  Pool<AccessRequest> accesses;
  Pool<TxDescriptor> descriptors;
  Pool<BounceBuffer> bounce_buffers;
  BufferPool buffers;
};

class Engine : boost::noncopyable {
 public:
  // With `shared`, it has that take the place of a receive context of its own.
  Engine(EventLoop& loop, Params params, RegionTable& regions, RequestPools& pools,
         ReceiveContext* shared = nullptr);
  ~Engine() { receives_.leave(recipient_); }

  const Params& params() const { return params_; }
  Completers& completers() { return completers_; }
  Recipient& recipient() { return recipient_; }
  Budget& budget() { return receives_.budget(); }
  PeerEvents& events() { return events_; }
  TransmitContext& transmit_context() { return transmit_; }
  RendezvousContext& rendezvous_context() { return rendezvous_; }
  TargetContext& target_context() { return target_; }
  ReceiveQueue& receive_queue() { return receives_.queue(); }
  // The same, at less cost, for a caller that knows it not to be shared.
  ReceiveQueue& own_receive_queue() { return own_receives_.queue(); }
  ConnectionManager& manager() { return manager_; }
  // Oldest first.
  std::list<Peer>& peers() { return peers_; }

  void use_addresses(const AddressTable& table) { table_ = &table; }
  // For each removal from that table. Operations in progress go on.
  void forget(fi_addr_t index);
  // The one peer of a connected endpoint, which has no address table.
  Peer& make_only_peer() { return *(only_peer_ = &peer_of(manager_.session_for({}))); }
  // What peer_at() gave last for `index`, if anything, and if that names no receive context. It may have
  // ended since.
  Peer* last_peer_at(fi_addr_t index) const {
    return index < by_index_.size() ? by_index_[index] : only_peer_;
  }
  // Null if the table has nothing at `index`.
  Peer* peer_at(fi_addr_t index) {
    Peer* const known = last_peer_at(index);
    if (known != nullptr && !known->session().has_ended()) [[likely]]
      return known;
    return only_peer_ != nullptr ? only_peer_ : meet(index);
  }
  // As peer_at(), but it dials nobody and begins nothing anew. It gives null also for a host and port that is
  // not known yet.
  Peer* known_peer_at(fi_addr_t index);
  Peer& peer_of(const Session& session) const { return *by_session_.at(&session); }
  // For a peer's first link, and for its end.
  void on_peer_news(Peer& peer);

  // A bare host and port may have passed to a new server while the program was not polling, and what is sent
  // to the old one is lost. So with such addresses a send polls first, unless one has just done so.
  bool has_bare_addresses() const { return has_bare_addresses_; }
  bool must_poll_before_send() const { return now() >= next_poll_before_send_; }
  void note_poll_before_send();

  // Cancels one receive that has not matched, or one send that has not begun.
  bool cancel(const void* context);

  // A line for each group of unfinished operations and of unexpected messages.
  std::string describe_waits();

  // Call it between polls until it says true: then all that the program takes for sent is safe with the
  // peers, and nothing touches the program's memory. No completion is written from the first call on. It
  // gives up on a peer that takes nothing for FI_TETHER_TIMEOUT, and warns of what is lost. The peers of a
  // process that exits without closing must see a death.
  bool wind_down(Peer::Parting parting = Peer::Parting::kGoodbye);

 private:
  Peer* last_met(fi_addr_t target) const;
  Peer*& slot_of(fi_addr_t target);
  Peer* meet(fi_addr_t target);
  Peer& meet_by_id(const Address& address);
  Peer& meet_by_place(const Address& address, Peer* last);
  Session& add_peer(const Address& address);
  void adopt_contexts(Peer& parent);
  void sweep();
  bool is_waiting();
  void report_stall();

  boost::container::vector<Peer*> by_index_;                  // in the table; null until first used
  std::map<std::pair<fi_addr_t, size_t>, Peer*> by_context_;  // the same for receive contexts past the first
  std::multimap<EndpointId, Peer*> by_parent_;                // transmit contexts
  Peer* only_peer_ = nullptr;
  bool has_bare_addresses_ = false;
  Time next_poll_before_send_;
  const AddressTable* table_ = nullptr;

  // Each uses only those before it.
  const Params params_;
  Completers completers_;
  Recipient recipient_{completers_.receive};
  ReceiveContext own_receives_;
  ReceiveContext& receives_;
  PeerEvents events_;
  TransmitContext transmit_;
  RendezvousContext rendezvous_;
  TargetContext target_;
  ConnectionManager manager_;
  std::list<Peer> peers_;
  std::unordered_map<const Session*, Peer*> by_session_;
  std::optional<StallWatch> stall_watch_;
  size_t sweep_at_;  // peers
  Task sweep_{Callback<>::to<&Engine::sweep>(this)};
};

}  // namespace tether
