// One other endpoint: takes its frames to the part of the protocol that they are for.
#pragma once

#include "engine/address_table.hpp"
#include "engine/matcher.hpp"
#include "engine/send_queue.hpp"
#include "engine/target.hpp"

namespace tether {

class ReceiveQueue;
struct Message;

class Peer final : public Session {
 public:
  Peer(ConnectionManager& manager, const Address& address, Resources& resources, ReceiveQueue& receive_queue);

  // Itself, unless it has turned out to be another name for that one.
  Peer& real() { return merged_into_ != nullptr ? *merged_into_ : *this; }
  SendQueue& send_queue() { return send_queue_; }
  Grant& grant() { return grant_; }
  const Grant& grant() const { return grant_; }
  uint32_t reconnects() const { return reconnects_; }
  // The receives that name it as their source. The receive queue keeps the list, and knows a source only as
  // const.
  DirectedReceives& directed_receives() const { return directed_receives_; }

  // The sessions that its address named before, oldest first, if messages of theirs are still to be received.
  const std::vector<const Peer*>& predecessors() const { return predecessors_; }
  void succeed(const Peer& earlier);
  void forget_spent_predecessors();

  // As Fetcher::fetch(), even if the peer has gone since it sent that start frame.
  void fetch(const Message& message, const Buffers& target, Callback<Status> on_finished);
  // Releases the sender of a message that nobody wants.
  void decline(const Message& message);

  // Its place in the endpoint's address vector, or FI_ADDR_NOTAVAIL.
  fi_addr_t find_in(const AddressTable& table) const {
    return std::min(table.find(address()), table.find(aliases_));
  }
  // The same, remembered.
  fi_addr_t index_in(const AddressTable& table) {
    if (table.version() != index_version_) [[unlikely]]
      look_up_index(table);
    return index_;
  }

  enum class Parting { kGoodbye, kAsIfDead };
  // For a closing endpoint: cancels what awaits a completion, sends what the application takes for sent, and
  // ends the session.
  void wind_down(Parting parting = Parting::kGoodbye);
  bool is_winding_down() const { return winding_down_; }
  // After that: whether the link has yet to return a read into the application's memory.
  bool is_fetching() const { return !fetcher_.is_idle(); }

 private:
  void on_frame(Bytes frame) override;
  void foresee(std::span<const Bytes> frames) override;
  bool wants_foresight() const override;
  bool on_request(Bytes frame);
  bool on_message(const Message& message);
  bool on_other_request(MessageHeader header, Bytes body);
  bool on_control(FrameType type, Bytes frame);
  bool on_answer_frame(Bytes frame);
  void reject_frame(FrameType type);
  std::byte* place(uint64_t label, size_t length) override { return fetcher_.place(label, length); }
  void on_placed(uint64_t label, size_t length) override {
    channel_.contain([&] { fetcher_.on_placed(label, length); });
  }
  void on_returned(Token token) override { offers_.on_returned(token); }
  void on_unreadable(Token token) override {
    channel_.contain([&] { offers_.withdraw(token, Refusal::kBadMemory); });
  }
  void on_unwritable(uint64_t label) override {
    channel_.contain([&] { fetcher_.on_unwritable(label); });
  }
  void on_read(Token token, Status status) override {
    channel_.contain([&] { fetcher_.on_read(token, status); });
  }
  void on_writable() override;
  bool is_awaited() override;

  size_t unsent() const override { return send_queue_.owed() + channel_.backlog(); }
  std::array<Transit, 2> bulk_transits() const override { return {offers_.transit(), fetcher_.transit()}; }
  void on_connected(OpeningCredit credit) override;
  void on_interrupted(Status cause) override;
  void on_resumed(size_t replayed_frames) override;
  void on_unreachable(Status cause) override;
  void on_merged(Session& other) override;
  void on_ended() override;

  void flush() {
    channel_.contain([this] {
      send_queue_.end_loans();
      send_what_waits();
    });
  }
  void send_what_waits();
  void send_requests();
  void renew_credit();
  void take_leave();
  void record(PeerEvent::Type type, Status cause);
  Status end_status() const { return cause().ok() ? Status(FI_ESHUTDOWN) : cause(); }
  void look_up_index(const AddressTable& table);

  ReceiveQueue& receive_queue_;
  Channel channel_;
  Offers offers_{channel_};
  Fetcher fetcher_{channel_};
  SendQueue send_queue_{channel_, offers_, fetcher_};
  Target target_{channel_, offers_, fetcher_};
  Grant grant_;
  Task renew_entries_{Callback<>::to<&Grant::fall_due>(&grant_)};
  mutable DirectedReceives directed_receives_;
  std::vector<const Peer*> predecessors_;
  uint64_t accepted_ = 0;  // requests
  uint32_t reconnects_ = 0;
  uint8_t turns_ = 0;  // that a full link has had room again
  bool owes_ack_ = false;
  bool winding_down_ = false;
  bool has_said_closing_ = false;

  Peer* merged_into_ = nullptr;
  std::vector<Address> aliases_;  // of the sessions that were merged into this one
  fi_addr_t index_ = FI_ADDR_NOTAVAIL;
  uint64_t index_version_ = 0;
};

}  // namespace tether
