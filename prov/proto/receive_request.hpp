// The one record of a receive, and what follows its match: the copy or the rendezvous, and the completion.
#pragma once

#include <boost/optional.hpp>

#include "proto/completion.hpp"
#include "proto/source.hpp"

namespace tether {

class ReceiveRequests;

struct ReceiveArguments {
  bool tagged;
  Pattern pattern;
  Iov iov;
  Report report;
  // For a buffer of one entry that takes message after message: it is released when less room is left.
  std::optional<size_t> multi_minimum = {};
  Descs descs = {};

  const void* first_desc() const { return descs.empty() ? nullptr : descs.front(); }
};

struct ReceiveRequest : PostedEntry {
  // Each message in a multi-receive buffer has a request of its own, which is a part of that one.
  struct Multi {
    size_t minimum;
    size_t messages_left;  // empty ones take no room, but each is an entry in the queue
    bool is_used = false;
    uint32_t holds = 1;  // its parts, plus one while it takes messages
    Status end = {};     // why it stopped taking them
  };

  struct Vector {
    IovCopy iov;
    DescsCopy descs;
  };

  // The stage that follows the match with an RTS.
  struct Rendezvous {
    Rendezvous(ReceiveRequests& its_owner, ReceiveRequest& request, Source& its_source,
               const Completion& its_completion)
        : owner(its_owner),
          source(its_source),
          completion(its_completion),
          transfer(request.buffer(), request.descs(),
                   Callback<Status>::to<&ReceiveRequest::finish_rendezvous>(&request), Control::kOwn) {}

    ReceiveRequests& owner;
    Source& source;
    Completion completion;
    IncomingTransfer transfer;
  };

  ReceiveRequest(const ReceiveArguments& arguments, const Completer& its_completer, CompletionQueue* queue,
                 bool its_is_plain)
      : report{arguments.report.context, arguments.report.flags, arguments.report.on_success},
        only(arguments.iov.size() == 1 ? arguments.iov.front() : iovec{}),
        desc(arguments.first_desc()),
        room(queue),
        tagged(arguments.tagged),
        is_plain(its_is_plain),
        completer(&its_completer) {
    pattern = arguments.pattern;
    if (!is_plain) join_source();
    if (arguments.iov.size() > 1)
      several = std::make_unique<Vector>(Vector{{arguments.iov.begin(), arguments.iov.end()},
                                                {arguments.descs.begin(), arguments.descs.end()}});
    if (arguments.multi_minimum)
      multi = std::make_unique<Multi>(Multi{*arguments.multi_minimum, only.iov_len});
  }

  void join_source() {
    if (pattern.wanted.source != nullptr && !source_hook.is_linked())
      pattern.wanted.source->directed_receives().push_back(*this);
  }
  Iov buffer() const { return several ? view_of(several->iov) : Iov(&only, 1); }
  Descs descs() const { return several ? view_of(several->descs) : Descs(&desc, 1); }
  // Null unless it is directed.
  const Address* source() const {
    return pattern.wanted.source != nullptr ? &pattern.wanted.source->session().address() : nullptr;
  }
  void finish_rendezvous(Status status);

  // With thousands posted, matching costs what its cache misses cost. So what it touches comes first.
  PlainHook recent_hook;
  ReceiveRequest* next_spare = nullptr;
  Report report;
  iovec only;  // empty if there are several; of a multi-receive buffer, what is left of it
  std::unique_ptr<Vector> several;
  std::unique_ptr<Multi> multi;
  ReceiveRequest* whole = nullptr;
  const void* desc;
  Reservation room;
  bool tagged;
  bool is_plain;               // it has one buffer, and its success is one entry in a queue and no more
  const Completer* completer;  // in a shared context, that of its message's recipient once it has one
  boost::optional<Rendezvous> rendezvous;  // unlike std::optional, it has its flag in front
};

// Those of one receive context.
class ReceiveRequests {
 public:
  // `only` is null if the context is shared. Then `completer` gets only what belongs to no message.
  ReceiveRequests(const Completer& completer, const Recipient* only) : completer_(completer), only_(only) {}

  const Completer& completer() const { return completer_; }
  bool is_shared() const { return only_ == nullptr; }
  // A shared receive cannot know its completion queue, so its message has to find the room there.
  Reservation room_for(const Message& message) const {
    return Reservation(only_ == nullptr ? message.source.recipient().completer.queue : nullptr);
  }
  // With only the requests that are under way.
  Pool<ReceiveRequest>& pool();
  // Whether a receive that wants a completion, and has one buffer, is plain.
  bool completes_plainly() const {
    return only_ != nullptr && completer_.queue != nullptr && completer_.counter == nullptr &&
           only_->sources == nullptr;
  }

  ReceiveRequest& add(const ReceiveArguments& arguments);
  // A plain request that has ended is kept as a spare, since little of it differs from the next.
  bool can_reuse() const { return spare_ != nullptr && completer_.queue->has_room(); }
  ReceiveRequest& reuse(const ReceiveArguments& arguments) {
    ReceiveRequest& request = *std::exchange(spare_, spare_->next_spare);
    request.room.renew(*completer_.queue);
    request.pattern = arguments.pattern;
    request.report.context = arguments.report.context;
    request.report.flags = arguments.report.flags;
    request.only = arguments.iov.front();
    request.desc = arguments.first_desc();
    request.tagged = arguments.tagged;
    return request;
  }

  // For a request that is in no queue, and is no multi-receive buffer.
  void deliver(ReceiveRequest& request, const Message& message);
  // The same for a plain one in no list, and an eager message. That goes from the link to its buffer and its
  // completion queue with no stop in memory.
  bool can_deliver_plainly(const ReceiveRequest& request, const Message& message) const {
    return message.length <= request.only.iov_len && completer_.queue != nullptr &&
           !completer_.queue->has_sleeper();
  }
  void deliver_plainly(ReceiveRequest& request, const Message& message) {
    request.room.fill(success_for(request.report, message));
    request.next_spare = std::exchange(spare_, &request);
    copy_few_bytes(bytes_in(request.only).data(), message.payload);  // last, so that it can be a jump
  }
  // For a message that takes several frames: the first gives its completion, and the second ends its receive.
  Completion begin(ReceiveRequest& request, const Message& message) const;
  void finish(ReceiveRequest& request, Completion outcome, const Source& source, Status status);
  void fail(ReceiveRequest& request, Status status);
  void complete(ReceiveRequest& request, Completion completion);
  // For a peek, and a discard.
  static void describe(const Report& report, const Message& message);

  // For a multi-receive buffer. A full one must then leave its queue, and retire.
  struct Packing {
    ReceiveRequest* part;  // null if the message is for the next buffer
    bool is_full;
  };
  Packing pack(ReceiveRequest& buffer, const Message& message);
  // It takes no more messages, and may not outlive this.
  void retire(ReceiveRequest& buffer, Status status);

 private:
  static Completion success_for(const Report& report, const Message& message) {
    const bool has_data = message.has(MessageHeader::kHasData);
    return {.context = report.context,
            .flags = report.flags | (has_data ? FI_REMOTE_CQ_DATA : 0),
            .length = message.length,
            .data = has_data ? message.data : 0,
            .tag = message.tag};
  }
  static Completion completion_for(const Report& report, const Message& message) {
    Completion completion = success_for(report, message);
    completion.source = message.source.reported_name();
    return completion;
  }
  void release(ReceiveRequest& request);
  void complete_part(const ReceiveRequest& part, Completion& completion);

  const Completer& completer_;
  const Recipient* only_;
  Pool<ReceiveRequest> pool_;
  ReceiveRequest* spare_ = nullptr;
};

}  // namespace tether
