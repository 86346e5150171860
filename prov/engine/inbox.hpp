// An endpoint's receives and unexpected messages, and what happens when they meet.
#pragma once

#include <unordered_map>

#include "engine/address_table.hpp"
#include "engine/matcher.hpp"
#include "engine/request.hpp"

namespace tether {

struct ReceiveArguments {
  bool tagged;
  Pattern pattern;
  Iov iov;
  Report report;
};

// An eager frame or a start frame, checked.
struct Message {
  Peer& peer;
  MessageHeader header;
  Bytes body;  // what follows the header
  size_t length;
};

class Inbox {
 public:
  explicit Inbox(Resources& resources) : resources_(resources) {}
  void report_sources_from(const AddressTable& table) { sources_ = &table; }

  void post(const ReceiveArguments& arguments);
  // Reports the message that post() would take, or FI_ENOMSG. It may then be set aside for the receive's
  // context, or be thrown away.
  enum class AfterPeek { kLeave, kClaim, kDiscard };
  void peek(const ReceiveArguments& arguments, AfterPeek after);
  // Receives or discards the message that a peek with this context claimed.
  Status take_claimed(const ReceiveArguments& arguments, bool discard_it);
  bool cancel(const void* context);

  void on_message(const Message& message);
  void fail_receives_from(const Peer& peer, Status status);
  // Receives directed at `from`, which has sent nothing, are now directed at `to`.
  void redirect(const Peer& from, const Peer& to);

 private:
  struct Receive final : PostedEntry, FetchClient {
    Receive(Inbox& its_inbox, const ReceiveArguments& arguments);
    void on_fetched(Status status) override;

    Inbox& inbox;
    Report report;
    IovCopy iov;
    Completion completion;  // while it is being fetched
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
  void fetch(Receive& receive, const Message& message);
  void discard(Unexpected& unexpected);
  Completion completion_for(const Report& report, const Message& message) const;
  void fail(Receive& receive, Status status);

  Resources& resources_;
  const AddressTable* sources_ = nullptr;
  std::array<Queues, 2> queues_;  // untagged, tagged
  Pool<Receive> receives_;
  Pool<Unexpected> unexpected_;
  std::unordered_multimap<const void*, Unexpected*> claimed_;
};

}  // namespace tether
