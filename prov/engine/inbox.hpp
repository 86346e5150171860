// An endpoint's receives and unexpected messages, and what happens when they meet.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "engine/address_table.hpp"
#include "engine/matcher.hpp"
#include "engine/resources.hpp"

namespace tether {

class Session;

struct ReceiveArguments {
  bool tagged;
  Pattern pattern;
  Iov iov;
  Report report;
  // For a buffer of one entry that takes message after message: it is released when less room is left.
  std::optional<size_t> multi_minimum = {};
  const void* descriptor = nullptr;
};

// An eager frame or a start frame, checked.
struct Message {
  Peer& peer;
  MessageHeader header;
  Bytes body;  // what follows the header
  size_t length;

  Amount cost() const { return Amount::of(header.type, body.size()); }
};

class Inbox {
 public:
  explicit Inbox(Resources& resources) : resources_(resources) {}

  // Completions then say who sent the message. With `strangers_are_errors`, one from a peer that is not in
  // `table` is an error entry with its address.
  void report_sources_from(const AddressTable& table, bool strangers_are_errors);
  fi_addr_t index_of(Peer& peer) const;

  void post(const ReceiveArguments& arguments);
  // Reports the message that post() would take, or FI_ENOMSG. It may then be set aside for the receive's
  // context, or be thrown away.
  enum class AfterPeek { kLeave, kClaim, kDiscard };
  void peek(const ReceiveArguments& arguments, AfterPeek after);
  // Receives or discards the message that a peek with this context claimed.
  Status take_claimed(const ReceiveArguments& arguments, bool discard_it);
  bool cancel(const void* context);

  void on_message(const Message& message);
  // With this many tagged receives posted, it pays to hear of tagged messages early.
  bool is_crowded() const { return queues_[1].posted.is_crowded(); }
  void foresee(std::span<const Envelope> envelopes);
  void fail_receives_from(const Peer& peer, Status status);
  // Receives directed at `from` are now directed at `to`.
  void redirect(const Peer& from, const Peer& to);
  // Adds the peers that posted receives are directed at.
  void collect_sources(std::unordered_set<const Session*>& sources);

  // Whether a receive was directed at `peer` a moment ago.
  bool lately_awaited(const Session& peer);

  // Of receives and unexpected messages.
  size_t in_use() const { return receives_.in_use() + fetching_.in_use() + unexpected_.in_use(); }

 private:
  // Each message in a multi-receive buffer has a receive of its own, which is a part of that one.
  struct Multi {
    size_t minimum;
    bool is_used = false;
    uint32_t holds = 1;  // its parts, plus one while it takes messages
    Status end = {};     // why it stopped taking them
  };

  // Kept small: with thousands posted, matching costs what its cache misses cost.
  struct Receive : PostedEntry {
    explicit Receive(const ReceiveArguments& arguments);
    Iov buffer() const { return {iov.data(), iov.size()}; }
    // Null unless it is directed.
    const Address* source() const;

    Report report;
    boost::container::small_vector<iovec, 1> iov;  // of a multi-receive buffer: what is left of it
    std::unique_ptr<Multi> multi;
    Receive* whole = nullptr;
    const void* descriptor;
  };

  // A receive that has matched a rendezvous.
  struct Fetching {
    Fetching(Inbox& its_inbox, Receive& its_receive, Peer& its_peer, const Completion& its_completion)
        : inbox(its_inbox), receive(its_receive), peer(its_peer), completion(its_completion) {}
    void finish(Status status);

    Inbox& inbox;
    Receive& receive;
    Peer& peer;
    Completion completion;
  };

  struct Unexpected : UnexpectedEntry {
    explicit Unexpected(const Message& arrived);

    boost::container::small_vector<std::byte, 64> body;
    Message message;
  };

  struct Queues {
    PostedQueue posted;
    UnexpectedQueue unexpected;
  };

  void match_or_queue(Receive& receive, Queues& queues);
  void deliver(Receive& receive, const Message& message);
  void fetch(Fetching& fetching, const Message& message);
  void complete(Receive& receive, Completion& completion);
  void discard(Unexpected& unexpected);
  void release(Unexpected& unexpected);
  Completion completion_for(const Report& report, const Message& message) const;
  void fail(Receive& receive, Status status);

  // Multi-receive buffers.
  struct Packing {
    Receive* part;  // null if the message is for the next buffer
    bool is_full;
  };
  Packing pack(Receive& buffer, const Message& message);
  bool finish_packing(Receive& buffer, const Packing& packing, const Message& message);
  bool fill_multi(Receive& buffer, Queues& queues);
  void retire(Receive& buffer, Status status);
  void complete_part(Receive& buffer, Completion& completion);

  Resources& resources_;
  const AddressTable* sources_ = nullptr;
  bool strangers_are_errors_ = false;
  std::array<Queues, 2> queues_;  // untagged, tagged
  Pool<Receive> receives_;
  Pool<Fetching> fetching_;
  Pool<Unexpected> unexpected_;
  std::unordered_multimap<const void*, Unexpected*> claimed_;
  std::unordered_set<const Session*> awaited_;
  Time awaited_until_;
};

}  // namespace tether
