// The protocol of one endpoint: its peers, its receive queue, and its end.
#pragma once

#include "engine/budget_watch.hpp"
#include "engine/peer.hpp"
#include "engine/receive_queue.hpp"
#include "engine/stall_watch.hpp"
#include "session/connection_manager.hpp"

namespace tether {

class Engine {
 public:
  Engine(EventLoop& loop, const Params& params, RegionTable& regions, RequestPools& pools);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  Resources& resources() { return resources_; }
  ConnectionManager& manager() { return manager_; }
  ReceiveQueue& receive_queue() { return receive_queue_; }

  void use_addresses(const AddressTable& table) { table_ = &table; }
  // For each removal from that table. Operations in progress go on.
  void forget(fi_addr_t index);
  // The one peer of a connected endpoint, which has no address table.
  Peer& make_only_peer();
  // Null if the table has nothing at `index`.
  Peer* peer_at(fi_addr_t index) {
    Peer* const known = last_peer_at(index);
    if (known != nullptr && !known->has_ended()) [[likely]]
      return known;
    return only_peer_ != nullptr ? only_peer_ : meet(index);
  }
  // What that gave last for an index of the table, if anything. It may have ended since.
  Peer* last_peer_at(fi_addr_t index) const { return index < peers_.size() ? peers_[index] : nullptr; }

  // A bare host and port may have passed to a new server while the program was not polling, and what is sent
  // to the old one is lost. So with such addresses a send polls first, unless one has just done so.
  bool must_poll_before_send() const { return has_bare_addresses_ && now() >= next_poll_before_send_; }
  void note_poll_before_send();
  // Whether a send should wait for a moment, to see whether the server at a host and port has been replaced.
  bool doubts(const Peer& peer) const { return has_bare_addresses_ && peer.may_have_died(); }

  // As peer_at(), but it dials nobody and begins nothing anew. It gives null also for a host and port that is
  // not known yet.
  Peer* known_peer_at(fi_addr_t index);

  // Cancels one receive that has not matched, or one send that has not begun.
  bool cancel(const void* context);

  // A line for each group of unfinished operations and of unexpected messages.
  std::string describe_waits();

  // Call it between polls until it says true: then all that the application takes for sent is safe with
  // the peers, and nothing touches the application's memory. No completion is written from the first call on.
  // It gives up on a peer that takes nothing for FI_TETHER_TIMEOUT, and warns of what is lost.
  bool wind_down() { return wind_down(Peer::Parting::kGoodbye); }
  // The same for a process that exits without closing, whose peers must see a death.
  bool wind_down_for_exit() { return wind_down(Peer::Parting::kAsIfDead); }

 private:
  bool wind_down(Peer::Parting parting);
  Peer* meet(fi_addr_t index);
  Peer& meet_by_id(const Address& address);
  Peer& meet_by_place(const Address& address, Peer* last);
  void on_peer_news(Peer& peer);
  std::unique_ptr<Session> make_peer(const Address& address);
  void sweep();
  bool is_waiting();
  void report_stall();

  template <class Visit>
  void for_each_peer(Visit visit) {
    for (const auto& session : manager_.sessions()) visit(static_cast<Peer&>(*session));
  }

  Resources resources_;
  ReceiveQueue receive_queue_{resources_};
  ConnectionManager manager_;
  BudgetWatch budget_watch_{resources_, receive_queue_, manager_};
  const AddressTable* table_ = nullptr;
  Peer* only_peer_ = nullptr;
  std::vector<Peer*> peers_;  // by index in the table; null until first used
  bool has_bare_addresses_ = false;
  Time next_poll_before_send_;
  size_t sweep_at_ = 0;  // sessions
  Task sweep_{Callback<>::to<&Engine::sweep>(this)};
  std::optional<StallWatch> stall_watch_;
};

}  // namespace tether
