// Matches an endpoint's receives with its messages, and keeps each until the other has come.
#pragma once

#include <map>
#include <unordered_map>

#include "proto/receive_request.hpp"
#include "proto/waits.hpp"

namespace tether {

class ReceiveQueue {
 public:
  ReceiveQueue(const Completer& completer, Budget& budget) : requests_(completer), budget_(budget) {}

  ReceiveRequests& requests() { return requests_; }

  void post(const ReceiveArguments& arguments) {
    ReceiveRequest& request = requests_.add(arguments);
    Queues& queues = queues_[arguments.tagged];
    const Source* const source = arguments.pattern.wanted.source;
    const bool just_waits =
        unexpected_.in_use() == 0 && (source == nullptr || !source->session().has_ended());
    just_waits ? queues.posted.push(request) : match_or_queue(request, queues);
  }
  // Programs that are in step need no search: their message is for the oldest receive, and fits it. False if
  // that is not so.
  bool deliver_in_step(const Message& message) {
    PostedQueue& posted = queues_[message.has(MessageHeader::kTagged)].posted;
    auto* const request = static_cast<ReceiveRequest*>(posted.find_in_front({&message.source, message.tag}));
    if (request == nullptr || !requests_.is_plain_copy(*request, message)) return false;
    posted.remove(*request);
    requests_.deliver_plainly(*request, message);
    return true;
  }
  void on_message(const Message& message);

  // With this many tagged receives posted, it pays to prefetch those that the next messages will match.
  bool is_crowded() const { return queues_[1].posted.is_crowded(); }
  void prefetch(std::span<const Envelope> envelopes) {
    queues_[1].posted.prefetch(envelopes, sizeof(ReceiveRequest) - sizeof(ReceiveRequest::Rendezvous),
                               [](const PostedEntry& entry) {
                                 __builtin_prefetch(static_cast<const ReceiveRequest&>(entry).only.iov_base);
                               });
  }

  // Reports the message that post() would take, or FI_ENOMSG. It may then be set aside for the receive's
  // context, or be thrown away.
  enum class AfterPeek { kLeave, kClaim, kDiscard };
  void peek(const ReceiveArguments& arguments, AfterPeek after);
  // Receives or discards the message that a peek with this context claimed.
  Status take_claimed(const ReceiveArguments& arguments, bool discard_it);
  bool cancel(const void* context);

  void fail_receives_from(const Source& source, Status status);
  // Receives directed at `from` are now directed at `to`.
  void redirect(const Source& from, const Source& to);
  // Whether a receive is posted that takes a message from anybody.
  bool awaits_any_source();

  void add_to(Waits& waits);
  // Of receives and unexpected messages.
  size_t in_use() { return requests_.pool().in_use() + unexpected_.in_use(); }

 private:
  struct Unexpected : UnexpectedEntry {
    explicit Unexpected(const Message& arrived);

    boost::container::small_vector<std::byte, 64> bytes;  // its payload, or the edges of its RTS
    std::unique_ptr<Rts> rts;
    Message message;
  };

  struct Queues {
    PostedQueue posted;
    UnexpectedQueue unexpected;
    uint64_t known_by_context = 0;  // the sequence up to which posted receives are in `by_context_`
  };

  static Unexpected* find_unexpected(Queues& queues, const Pattern& pattern);
  void match_or_queue(ReceiveRequest& request, Queues& queues);
  bool fill_multi(ReceiveRequest& buffer, Queues& queues);
  void discard(Unexpected& unexpected);
  void release(Unexpected& unexpected);
  bool fail_if_posted(ReceiveRequest& request, Status status);
  void index_contexts();

  std::array<Queues, 2> queues_;  // untagged, tagged
  ReceiveRequests requests_;
  Pool<Unexpected> unexpected_;
  Budget& budget_;
  std::unordered_multimap<const void*, Unexpected*> claimed_;
  // Only cancelling adds to it, so that posting costs nothing. Most of those in it may have ended since.
  std::multimap<const void*, Handle> by_context_;
};

}  // namespace tether
