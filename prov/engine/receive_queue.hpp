// An endpoint's receives and unexpected messages, and what happens when they meet.
#pragma once

#include <map>
#include <unordered_map>

#include "engine/matcher.hpp"
#include "engine/peer.hpp"
#include "engine/waits.hpp"

namespace tether {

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

class ReceiveQueue {
 public:
  explicit ReceiveQueue(Resources& resources) : resources_(resources) {}

  // Completions then say who sent the message. With `strangers_are_errors`, one from a peer that is not in
  // `table` is an error entry with its address.
  void report_sources_from(const AddressTable& table, bool strangers_are_errors);
  fi_addr_t index_of(Peer& peer) const {
    return sources_ != nullptr ? peer.index_in(*sources_) : FI_ADDR_NOTAVAIL;
  }

  void post(const ReceiveArguments& arguments) {
    Receive& receive = make_receive(arguments);
    Queues& queues = queues_[arguments.tagged];
    const Peer* const source = arguments.pattern.wanted.source;
    const bool just_waits = unexpected_.in_use() == 0 && (source == nullptr || !source->has_ended());
    just_waits ? queues.posted.push(receive) : match_or_queue(receive, queues);
  }
  // Reports the message that post() would take, or FI_ENOMSG. It may then be set aside for the receive's
  // context, or be thrown away.
  enum class AfterPeek { kLeave, kClaim, kDiscard };
  void peek(const ReceiveArguments& arguments, AfterPeek after);
  // Receives or discards the message that a peek with this context claimed.
  Status take_claimed(const ReceiveArguments& arguments, bool discard_it);
  bool cancel(const void* context);

  // Inlined, so that a short message goes from the link to its buffer and its queue with no stop in memory.
  void on_message(const Message& message) {
    PostedQueue& posted = queues_[message.header.has(MessageHeader::kTagged)].posted;
    auto* const receive = static_cast<Receive*>(posted.find({&message.peer, message.header.tag}));
    if (receive == nullptr || !receive->takes_plainly(message) || strangers_are_errors_) [[unlikely]]
      return deliver_or_keep(receive, message);
    copy_few_bytes(bytes_in(receive->only).data(), message.body);
    resources_.completers.receive.write(receive->report, completion_for(receive->report, message));
    posted.remove(*receive);
    receives_.release(*receive);
  }
  // With this many tagged receives posted, it pays to hear of tagged messages early.
  bool is_crowded() const { return queues_[1].posted.is_crowded(); }
  void foresee(std::span<const Envelope> envelopes);
  void fail_receives_from(const Peer& peer, Status status);
  // Receives directed at `from` are now directed at `to`.
  void redirect(const Peer& from, const Peer& to);
  // Whether a receive is posted that takes a message from anybody.
  bool awaits_any_source();

  void add_to(Waits& waits);
  // Of receives and unexpected messages.
  size_t in_use() const { return receives_.in_use() + fetching_.in_use() + unexpected_.in_use(); }

 private:
  // Each message in a multi-receive buffer has a receive of its own, which is a part of that one.
  struct Multi {
    size_t minimum;
    size_t messages_left;  // empty ones take no room, but each is an entry in the queue
    bool is_used = false;
    uint32_t holds = 1;  // its parts, plus one while it takes messages
    Status end = {};     // why it stopped taking them
  };

  // Kept small: with thousands posted, matching costs what its cache misses cost.
  struct Receive : PostedEntry {
    Receive(const ReceiveArguments& arguments, CompletionQueue* queue)
        : report{arguments.report.context, arguments.report.flags, arguments.report.on_success},
          only(arguments.iov.size() == 1 ? arguments.iov.front() : iovec{}),
          descriptor(arguments.descriptor),
          room(queue),
          tagged(arguments.tagged) {
      pattern = arguments.pattern;
      if (pattern.wanted.source != nullptr) pattern.wanted.source->directed_receives().push_back(*this);
      if (arguments.iov.size() > 1)
        several = std::make_unique<IovCopy>(arguments.iov.begin(), arguments.iov.end());
      if (arguments.multi_minimum)
        multi = std::make_unique<Multi>(Multi{*arguments.multi_minimum, only.iov_len});
    }

    Iov buffer() const { return several ? view_of(*several) : Iov(&only, 1); }
    bool takes_plainly(const Message& message) const {
      return message.header.type == FrameType::kEager && message.length <= only.iov_len && !multi;
    }
    // Null unless it is directed.
    const Address* source() const;

    Report report;
    iovec only;  // empty if there are several; of a multi-receive buffer, what is left of it
    std::unique_ptr<IovCopy> several;
    std::unique_ptr<Multi> multi;
    Receive* whole = nullptr;
    const void* descriptor;
    Reservation room;
    bool tagged;
  };

  // A receive that has matched a rendezvous.
  struct Fetching {
    Fetching(ReceiveQueue& its_queue, Receive& its_receive, Peer& its_peer, const Completion& its_completion)
        : receive_queue(its_queue), receive(its_receive), peer(its_peer), completion(its_completion) {}
    void finish(Status status);

    ReceiveQueue& receive_queue;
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
    uint64_t known_by_context = 0;  // the sequence up to which posted receives are in `by_context_`
  };

  Receive& make_receive(const ReceiveArguments& arguments) {
    return receives_.acquire(arguments, resources_.completers.receive.queue);
  }
  static Unexpected* find_unexpected(Queues& queues, const Pattern& pattern);
  void index_contexts();

  void match_or_queue(Receive& receive, Queues& queues);
  // `receive` is the oldest that accepts it, if there is one.
  void deliver_or_keep(Receive* receive, Message message);
  void deliver(Receive& receive, const Message& message);
  void complete(Receive& receive, Completion& completion);
  void discard(Unexpected& unexpected);
  void release(Unexpected& unexpected);
  Completion completion_for(const Report& report, const Message& message) const {
    const bool has_data = message.header.has(MessageHeader::kHasData);
    return {.context = report.context,
            .flags = report.flags | (has_data ? FI_REMOTE_CQ_DATA : 0),
            .length = message.length,
            .data = has_data ? message.header.data : 0,
            .tag = message.header.tag,
            .source = index_of(message.peer)};
  }
  void fail(Receive& receive, Status status);
  void fail_fetch(Receive& receive, Completion& completion, const Peer& peer, Status status);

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
  // Only cancelling adds to it, so that posting costs nothing. Most of those in it may have ended since.
  std::multimap<const void*, Handle> by_context_;
};

}  // namespace tether
